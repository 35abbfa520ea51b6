"""How quick the HTML report is with 10,000 findings and 1,024 ranks.

Run it as `python -m benchmarks.html_report`, with `chromium` on PATH. Browser times include layout.
"""

import statistics
import tempfile
import time
from pathlib import Path

from tools.html_screenshot import chromium
from torchguard.model.findings import Finding, Occurrence, Place
from torchguard.model.rules.registry import RULES
from torchguard.records.process_record import Launch
from torchguard.records.timeline import TimedChange, Timeline
from torchguard.report.formats import render
from torchguard.report.result import Report, Run

FINDINGS, FILES, RANKS, REPEATS = 10_000, 500, 1024, 5
FILTERS = {"text": "module_42 convolution", "rule": "unscoped-flag", "file": "7", "rank": "900"}
TIMED_FILTER = """([id, value]) => {
  document.getElementById("clear").click();
  const control = document.getElementById(id), started = performance.now();
  control.value = value;
  control.dispatchEvent(new Event("input", {bubbles: true}));
  document.body.offsetHeight;
  const took = performance.now() - started;
  if (!document.getElementById("status").textContent.includes("that match")) throw Error(id);
  return took;
}"""


def finding(number: int) -> Finding:
    path = f"project/package/module_{number % FILES}.py"
    stack = tuple(Place(f"project/caller_{depth}.py", number, "change") for depth in range(8))
    return Finding(
        list(RULES)[number % len(RULES)],
        "This changes how convolution algorithms are chosen, and does not put it back",
        path,
        number + 1,
        'Use "with torchguard.flags(cudnn_benchmark=True):"',
        "torch.backends.cudnn.benchmark = True",
        (Place("project/train.py", 12, "pinned here"),),
        Occurrence(number % 3 == 0, number + 1, (number % RANKS,), stack=stack),
    )


def timeline(rank: int) -> Timeline:
    changes = [TimedChange(0, "all", None, rank, "api", Place("project/train.py", 9), is_seed=True)]
    for line in range(1, 21):
        old, right = (False, "scope") if line % 2 else (True, "undo")
        changes.append(
            TimedChange(line, "cudnn_benchmark", old, not old, right, Place("model.py", line))
        )
    return Timeline("node", rank, rank, 0, 60, True, tuple(changes))


def main() -> None:
    ranks = tuple(range(RANKS))
    launch, timelines = Launch(0, "run", ("train.py",), "warn"), tuple(map(timeline, ranks))
    run = Run((), launch, RANKS, 0, ranks, ("2.13.0",), (), (), (), (), 0, timelines=timelines)
    report = Report(tuple(map(finding, range(FINDINGS))), run)
    times: dict[str, list[float]] = {name: [] for name in ("render", "load", *FILTERS)}
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        file = Path(folder, "report.html")
        for _ in range(REPEATS):
            started = time.perf_counter()
            file.write_text(render(report, "html"))
            times["render"].append(1000 * (time.perf_counter() - started))
            page = browser.new_page()
            page.goto(file.as_uri())
            times["load"].append(page.evaluate("document.body.offsetHeight, performance.now()"))
            for name, value in FILTERS.items():
                times[name].append(page.evaluate(TIMED_FILTER, [name, value]))
            page.close()
        print(f"{file.stat().st_size / 1e6:.1f} MB; medians of {REPEATS}, each on a fresh page")
    for name, taken in times.items():
        label = f"filter by {name}" if name in FILTERS else name
        print(f"{label}: {statistics.median(taken):,.0f} ms")


if __name__ == "__main__":
    main()
