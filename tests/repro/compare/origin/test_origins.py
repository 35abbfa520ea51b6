import os
import re
import textwrap
from dataclasses import replace

import pytest

from tests.repro.compare.origin.programs import EARLIEST, FOUND, LIBRARY, LOOP, PRELUDE
from tests.support.guarded_runs import forking
from torchguard.guard import TRACE_VARIABLE
from torchguard.records.runs import latest_run
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.compare.verdict import compare, with_cause
from torchguard.repro.protocol.trace import Plan

MARK = re.compile(r"  # (\w+)$")
START = """\
import sys
sys.path.append("site-packages")
from torchguard.repro.record import startup as early
early.prepare()
"""


@pytest.fixture(scope="module")
def machines():
    """Two interpreters, so that hashes and default seeds differ. Optimizers import dynamo."""
    with (
        forking("torch._dynamo", PYTHONHASHSEED="1") as a,
        forking("torch._dynamo", PYTHONHASHSEED="2", B="1") as b,
    ):
        yield a, b


def run_twice(project, machines):
    sides = []
    for name, run in zip("ab", machines, strict=True):
        folder = project.root / name
        plan = Plan(steps=None, detail=1, vary=("listing",) if name == "b" else ())
        variables = {"TORCHGUARD_DIR": str(folder), "TORCHGUARD_MODE": "warn"}
        outcome = run(project.root, {**variables, TRACE_VARIABLE: plan.to_text()})
        assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
        sides.append(ComparedRun(latest_run(str(folder))))
    return compare(*sides)


def cause_and_mark(project, machines, body):
    source = START + PRELUDE + textwrap.dedent(body) + LOOP
    project.write({"main.py": source, "site-packages/shelf.py": LIBRARY})
    result = run_twice(project, machines)
    assert result.verdict == "different"
    lines = enumerate(source.splitlines(), 1)
    [mark] = [("main.py", n, found[1]) for n, line in lines if (found := MARK.search(line))]
    assert result.cause
    return result.cause, mark


def named(cause):
    return os.path.basename(cause.place.path), cause.place.line, cause.kind


@pytest.mark.parametrize("name", FOUND)
def test_the_origin_is_named(name, project, machines):
    cause, mark = cause_and_mark(project, machines, FOUND[name])
    assert (named(cause), cause.is_certain) == (mark, True), cause


@pytest.mark.parametrize("name", EARLIEST)
def test_without_an_origin_the_earliest_place_is_given_as_that(name, project, machines):
    cause, mark = cause_and_mark(project, machines, EARLIEST[name])
    assert (named(cause), cause.is_certain) == (mark, False), cause


@pytest.mark.parametrize("tracer", ["None", "lambda *event: None"])
def test_no_line_is_named_once_the_trace_function_was_taken(tracer, project, machines):
    body = f"sys.settrace({tracer})\nbatches = (data + random.random()).split(4)"
    result = run_twice(project.write({"main.py": START + PRELUDE + body + LOOP}), machines)
    assert (result.verdict, result.cause) == ("different", None)
    assert "a debugger or coverage.py" in with_cause(replace(result, notes=()), result).notes[0]


RESUMING = """
optimizer = torch.optim.Adam(net.parameters())
schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 / (1 + step))
parts = {"net": net, "optimizer": optimizer, "schedule": schedule}
if B:
    saved = torch.load("last.pt")
    for name in parts.keys() - {FORGOTTEN}:
        parts[name].load_state_dict(saved[name])
    if FORGOTTEN != "generator":
        torch.set_rng_state(saved["generator"])
skipped = 2 * (B and FORGOTTEN != "position")
for step, batch in enumerate(batches[skipped:], 2 * B):  # position
    loss = criterion(batch + torch.randn(4, 4))  # generator
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()  # optimizer
    schedule.step()  # schedule
    if step == 1:
        saved = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**saved, "generator": torch.get_rng_state()}, "last.pt")
"""


@pytest.mark.parametrize("forgotten", ["generator", "optimizer", "schedule", "position"])
def test_what_a_resume_forgot_is_named(forgotten, project, machines):
    source = f"{START}{PRELUDE}FORGOTTEN = {forgotten!r}{RESUMING}"
    cause = run_twice(project.write({"main.py": source}), machines).cause
    assert cause.source.endswith(f"# {forgotten}") and "after the resume" in cause.message


SERVED = """
nn.Identity()(torch.tensor(os.getpid()))  # Each child repeats this call, and it is no step.
class Noisy(Dataset):
    def __len__(self):
        return 8
    def __getitem__(self, index):
        return torch.rand(4)
if __name__ == "__main__":
    import multiprocessing
    multiprocessing.set_start_method("forkserver")
    generator = torch.Generator()
    generator.seed()  # generator
    for batch in DataLoader(Noisy(), batch_size=4, num_workers=1, generator=generator):
        criterion(batch).backward()
        optimizer.step()
"""


def test_a_fork_servers_worker_leads_back_to_its_loader(project, machines):
    # Importing dynamo, as an optimizer does, would take each new interpreter seconds.
    prelude = PRELUDE.replace("optimizer = ", 'optimizer = __name__ == "__main__" and ')
    cause = run_twice(project.write({"main.py": START + prelude + SERVED}), machines).cause
    assert (cause.source, cause.is_certain) == ("generator.seed()  # generator", True), cause
    assert len(list(project.root.glob("a/*/*.trace"))) == 1
