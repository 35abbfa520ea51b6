"""How long `torchguard report` takes over a large job, and how much memory it needs.

A real rank with 8 workers writes a record, which is then copied for each of 1,024 ranks.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RANKS = 1024
PROGRAM = """
import sys, warnings
import torchguard.enforce
import random, torch
from torch.utils.data import DataLoader, random_split

class Noisy:
    def __init__(self):
        self.rng = random.Random(0)
    def __len__(self):
        return 40
    def __getitem__(self, index):
        return self.rng.random()

warnings.simplefilter("ignore")
torch.manual_seed(0)
train, _ = random_split(Noisy(), [32, 8])
loader = DataLoader(train, shuffle=True, num_workers=8)
for _ in range(int(sys.argv[1])):
    list(loader)
"""


def simulate(folder: Path, epochs: int) -> Path:
    env = os.environ | {"RANK": "0", "TORCHGUARD_DIR": str(folder / "real")}
    subprocess.run([sys.executable, "-c", PROGRAM, str(epochs)], env=env, check=True)
    (run := folder / "job").mkdir()
    for file in folder.glob("real/*/*.jsonl"):
        events = [json.loads(line) for line in file.read_text().splitlines()]
        for rank in range(RANKS):
            lines = (json.dumps(on_rank(event, rank)) + "\n" for event in events)
            (run / f"{rank}-{file.name}").write_text("".join(lines))
    return run


def on_rank(event: dict[str, object], rank: int) -> dict[str, object]:
    own = {key: f"{event[key]}-{rank}" for key in event.keys() & {"epoch", "series", "parts"}}
    return event | own | ({"rank": rank} if "rank" in event else {})


def main() -> None:
    # After the fourth epoch, the guard adds nothing to the record.
    for epochs in (1, 4):
        with tempfile.TemporaryDirectory() as folder:
            run = simulate(Path(folder), epochs)
            output, started = Path(folder, "report.json"), time.perf_counter()
            command = ["-m", "torchguard", "report", run, "--format", "json", "--output", output]
            _, _, usage = os.wait4(subprocess.Popen([sys.executable, *map(str, command)]).pid, 0)
            seconds = time.perf_counter() - started
            found = {f["rule"]: len(f["ranks"]) for f in json.loads(output.read_text())["findings"]}
            assert found == {"duplicate-stream": RANKS, "rank-split": RANKS}, found
            print(
                f"{epochs} epochs, {len(os.listdir(run)):,} files: {seconds:.1f} s"
                f" ({usage.ru_utime + usage.ru_stime:.1f} s of processor time),"
                f" {usage.ru_maxrss / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
