import os
import re
import textwrap
from dataclasses import replace

import pytest

from tests.repro.compare.origin.programs import FOUND, LIBRARY, LOOP, PRELUDE, UNCERTAIN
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


def run_twice(project, machines, step=1):
    sides = []
    for name, run in zip("ab", machines, strict=True):
        folder = project.root / name
        plan = Plan(steps=None, detail=step, vary=("listing",) if name == "b" else ())
        variables = {"TORCHGUARD_DIR": str(folder), "TORCHGUARD_MODE": "warn"}
        outcome = run(project.root, {**variables, TRACE_VARIABLE: plan.to_text()})
        assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
        sides.append(ComparedRun(latest_run(str(folder))))
    return compare(*sides)


def cause_and_mark(project, machines, body, step=1, files=None):
    source = START + PRELUDE + textwrap.dedent(body) + LOOP
    project.write({"main.py": source, "site-packages/shelf.py": LIBRARY, **(files or {})})
    result = run_twice(project, machines, step)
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


@pytest.mark.parametrize("name", UNCERTAIN)
def test_where_the_chain_is_broken_the_line_is_not_certain(name, project, machines):
    cause, mark = cause_and_mark(project, machines, UNCERTAIN[name])
    assert (named(cause), cause.is_certain) == (mark, False), cause


@pytest.mark.parametrize("tracer", ["None", "lambda *event: None"])
def test_no_line_is_named_once_the_trace_function_was_taken(tracer, project, machines):
    body = f"sys.settrace({tracer})\nbatches = (data + random.random()).split(4)"
    result = run_twice(project.write({"main.py": START + PRELUDE + body + LOOP}), machines)
    assert (result.verdict, result.cause) == ("different", None)
    assert "a debugger or coverage.py" in with_cause(replace(result, notes=()), result).notes[0]


LATE = """
batches = [batches[0]] * 260
optimizer.param_groups[0]["lr"] = 0.001
def criterion(batch):
    if step == 100:
        assert sys.gettrace() is None and not torch._C._len_torch_dispatch_stack()
    if step == 249:
        batch = batch + torch.tensor(random.random())  # generator
    return net(batch).square().mean()
"""


def test_the_watch_sleeps_until_a_late_step(project, machines):
    cause, mark = cause_and_mark(project, machines, LATE, step=250)
    assert (named(cause), cause.is_certain) == (mark, True), cause


OVERWRITTEN = """
batches = [batches[0]] * 260
scale = time.time() % 1
def criterion(batch):
    global scale
    if step == 100:
        scale = random.random()
    return net(batch * (scale if step == 249 else 0.1)).square().mean()  # data
"""


def test_a_line_from_before_the_sleep_is_not_taken_for_the_last_writer(project, machines):
    cause, _ = cause_and_mark(project, machines, OVERWRITTEN, step=250)
    assert not cause.is_certain and "clock" not in cause.message, cause


MODEL = "net = nn.Sequential(nn.Sequential(nn.Identity(), nn.Dropout()), net)\n"
CONSTANT = "nn.init.ones_(net.weight), nn.init.ones_(net.bias)"
UNSEEDED = {
    "training mode": (
        MODEL + "with torch.no_grad():\n    batches = (data + net(data)).split(4)  # generator",
        "in module 0.1 (Dropout), this is in training mode",
        "eval()",
    ),
    "dropout in training": (
        MODEL + "criterion = lambda batch: net(batch).sum()  # generator",
        "in module 0.1 (Dropout), this draws",
        "torch.manual_seed",
    ),
    "a wrapped model": (
        MODEL + "net = nn.DataParallel(net)\ncriterion = lambda x: net(x).sum()  # generator",
        "in module 0.1 (Dropout), this draws",
        "torch.manual_seed",
    ),
    "a partial load": (
        "head = nn.Linear(1, 1)  # weights\nnet = nn.Sequential(net, head)\n"
        "net.load_state_dict({'0.bias': torch.zeros(1)}, strict=False)",
        "though others are loaded",
        "missing keys",
    ),
    "a framework that seeds late": (
        "net = nn.Linear(4, 1)  # weights\nfrom transformers.trainer import begin\nbegin()",
        "these weights are drawn",
        "model_init",
    ),
    "a framework that is only imported": (
        "net = nn.Linear(4, 1)  # weights\nimport transformers.trainer",
        "these weights are drawn",
        "torch.manual_seed",
    ),
}
TRAINER = {
    "transformers/__init__.py": "",
    "transformers/trainer.py": "import torch\ndef begin():\n    torch.manual_seed(42)\n",
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_the_words_and_the_cure_fit_what_was_seen(name, project, machines):
    body, message, fix = UNSEEDED[name]
    files = {f"site-packages/{path}": text for path, text in TRAINER.items()}
    start = START.replace("append(", "insert(0, ")
    prelude = PRELUDE.replace("torch.manual_seed(0)", "").replace("torch.randn(16", "torch.ones(16")
    prelude = prelude.replace("net = nn.Linear(4, 1)", "net = nn.Linear(4, 1)\n" + CONSTANT)
    project.write({"main.py": start + prelude + body + LOOP, **files})
    cause = run_twice(project, machines).cause
    assert MARK.search(cause.source)[1] == cause.kind and cause.is_certain, cause
    assert message in cause.message and fix in cause.fix, cause


HOOKED = """
import copy, pickle
class Holder:
    coin, normal, listing = random.random, np.random.rand, os.listdir
assert 0 <= Holder().coin() < 1 and Holder().normal(2).shape == (2,) and Holder().listing(".")
random.seed(0), np.random.seed(0)
for clone in copy.deepcopy, lambda function: pickle.loads(pickle.dumps(function)):
    assert clone(np.random.rand)() == np.random.rand()
    assert clone(random.uniform)(0, 1) == random.uniform(0, 1)
    assert clone(os.listdir) is os.listdir
assert copy.deepcopy(random.random) is random.random and os.listdir in os.supports_fd
"""


def test_hooked_functions_bind_and_copy_as_the_originals(project, machines):
    project.write({"main.py": START + PRELUDE + HOOKED + LOOP})
    assert run_twice(project, machines).verdict == "same"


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
