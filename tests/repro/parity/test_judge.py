"""The verdicts of `parity` on changes to one small program."""

import json
import random

import pytest
import torch

from torchguard.guard import TRACE_VARIABLE
from torchguard.records.runs import latest_run
from torchguard.repro.parity.judge import ParityJudge
from torchguard.repro.parity.sketched_run import read_sketches
from torchguard.repro.protocol.trace import Plan
from torchguard.repro.record.parity import sketching

PROGRAM = """
import os, sys, torchguard.enforce, torch
from torch import nn

on = (os.environ.get("CHANGE", "").split() + sys.argv[1:]).__contains__
torch.manual_seed(+on("seed"))
rows, start = torch.Generator().manual_seed(+on("rows")), torch.randn(16, 8)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        if on("split"):
            self.left, self.right = nn.Linear(8, 8), nn.Linear(8, 8)
        else:
            self.both = nn.Linear(8, 16)
        layers = list(self.children())
        for layer, part in zip(layers, start.chunk(len(layers))):
            layer.load_state_dict({"weight": part, "bias": part[:, 0] * 0})
        self.norm, self.drop = nn.LayerNorm(16, 1e-6 if on("eps") else 1e-5), nn.Dropout(0.1)
        self.add_module("top" if on("renamed") else "head", head := nn.Linear(16, 4))
        head.load_state_dict({"weight": start.T[:4], "bias": start[0, :4]})
        self.register_buffer("seen", torch.zeros(16))

    def forward(self, x):
        x = torch.cat([self.left(x), self.right(x)], 1) if on("split") else self.both(x)
        if self.training:
            self.seen += x.detach().sum(0) * (0.2 if on("statistics") else 0.1)
        x = x * (1 / 3) if on("rewritten") else x / 3
        x = nn.functional.leaky_relu(x, 0.02 if on("slope") else 0.01)  # slope
        x = x + torch.rand(x.T.shape).T if on("noise") else x
        x = list(self.children())[-1](self.drop(self.norm(x)))
        return x.view(-1, 4) if on("in-place") else x


net = Net()
decays = lambda name: 0.1 * ("weight" in name or on("decay"))
groups = [{"params": [p], "weight_decay": decays(name)} for name, p in net.named_parameters()]
optimizer = None if on("by-hand") or on("predict") else torch.optim.AdamW(groups, 0.01)
if on("unseeded"):
    rows.seed()  # unseeded
for step in range(0 if on("predict") else 3):
    x, y = torch.randn(8, 8, generator=rows), torch.randn(8, 4, generator=rows)
    parts = 2 if on("accumulate") else 1
    net.zero_grad()
    for x, y in zip(x.chunk(parts), y.chunk(parts)):
        with torch.autocast("cpu", torch.bfloat16, enabled=on("bf16")):
            out = net(x).mul_(1) if on("in-place") else net(x)
            loss = (out.float() - y).square().mean() / parts
        loss = loss * (1 + 2e-7) if on("nearly") else loss
        (loss * (2 if on("sum") else float("nan") if on("nan") else 1)).backward()
    if on("detach"):
        net.norm.weight.grad = None
    if optimizer:
        nn.utils.clip_grad_norm_(net.parameters(), 0.2 if on("clip") else 0.1)
        optimizer.step()
    else:
        for p in net.parameters():
            p.data -= p.grad * (0.02 if on("faster") else 0.01)
net.train(on("no-eval"))
mode = torch.inference_mode(not on("gradients-on"))
with mode, torch.autocast("cpu", torch.bfloat16, enabled=on("bf16")):
    for x in torch.randn(8, 8, generator=rows).split(2 if on("accumulate") else 4):
        net(x.to(dtype=torch.float32))
"""


@pytest.fixture(scope="module")
def judged(tmp_path_factory, dynamo_forkserver):
    root, runs = tmp_path_factory.mktemp("parity"), {}
    (root / "main.py").write_text(PROGRAM)

    def sketched(change, precision="lifted"):
        if (change, precision) not in runs:
            folder = str(root / f"{change}-{precision}")
            variables = {"CHANGE": change, "TORCHGUARD_DIR": folder, "TORCHGUARD_MODE": "warn"}
            plan = {TRACE_VARIABLE: Plan(precision=precision).to_text()}
            outcome = dynamo_forkserver(root, variables | plan)
            assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
            runs[change, precision] = read_sketches(latest_run(folder), was_stopped=False)
        return runs[change, precision]

    def judge(new, old=""):
        sketched(old).learn_noise(sketched(old, "shaken"))
        return ParityJudge(sketched(old), sketched(new)).judge()

    return judge


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("", "accumulate bf16 rewritten"),
        ("", "split renamed"),
        ("", "gradients-on"),
        ("in-place", "in-place bf16"),
        ("by-hand", "by-hand accumulate"),
        ("predict", "predict accumulate split"),
    ],
)
def test_a_harmless_change_is_rounding(judged, old, new):
    found = judged(new, old)
    assert (found.first, found.gap, found.notes) == (None, "", [])
    assert found.steps >= 2 and found.deciding and found.largest < 1e-11


@pytest.mark.parametrize(
    ("old", "new", "step", "stage", "module", "words"),
    [
        ("", "seed", 1, "weights", "both", "other initial weights"),
        ("", "rows", 1, "data", None, "other rows"),
        ("", "eps bf16 split accumulate", 1, "forward", "norm", "other values"),
        ("", "slope", 1, "forward", "", "the input of norm differs"),
        ("", "sum", 1, "loss", None, "one factor, 2"),
        ("by-hand", "by-hand nearly", 1, "loss", None, "one factor, 1 + 2e-07"),
        ("", "clip", 1, "gradients", None, "equal before clipping"),
        ("", "detach", 1, "gradients", "norm", "norm.weight: in the new program they are zero"),
        ("", "decay", 1, "update", "head", "head.bias"),
        ("", "statistics", 1, "buffers", "", "seen"),
        ("", "no-eval", 4, "evaluation", "drop", "other values"),
        ("gradients-on", "gradients-on no-eval", 4, "evaluation", "drop", "other values"),
        ("in-place", "in-place eps", 1, "forward", "norm", "other values"),
        ("by-hand", "by-hand faster", 1, "update", None, "one factor, 2"),
        ("predict", "predict eps", 1, "forward", "norm", "other values"),
    ],
)
def test_a_bug_is_found_at_its_place(judged, old, new, step, stage, module, words):
    first = judged(new, old).first
    assert (first.step, first.stage, first.module) == (step, stage, module), first
    assert words in first.message and first.size > 1e-9


def test_training_cannot_be_compared_with_predicting(judged):
    assert judged("predict").gap == "only the old program updates weights"


def parity(project, old, new):
    project.write({"main.py": PROGRAM})
    command = "torchguard", "parity", "--format", "json", "--against", f"python main.py {new}"
    done = project.run(*command, "--", "python", "main.py", *old.split())
    found = json.loads(done.stdout)
    assert done.returncode == ("equivalent", "changed", "unknown").index(found["verdict"])
    return found


def line_of(mark):
    return next(n for n, line in enumerate(PROGRAM.splitlines()) if line.endswith(f"# {mark}"))


def test_the_line_is_the_bugs_and_not_that_of_a_rewrite_before_it(preloaded):
    first = parity(preloaded, "", "rewritten slope accumulate")["first_difference"]
    assert (first["path"], first["line"], first["old"]["line"]) == (
        "main.py",
        *[line_of("slope")] * 2,
    )


def test_equivalent_gives_the_distance_at_the_programs_own_precision(preloaded):
    found = parity(preloaded, "", "bf16")
    assert found["verdict"] == "equivalent" and found["distance"] < 1e-11
    assert found["own_precision"]["finite"] and 1e-4 < found["own_precision"]["distance"] < 0.1


@pytest.mark.parametrize(
    ("old", "new", "reason", "mark"),
    [
        ("", "unseeded", "the new program does not repeat", "unseeded"),
        ("nan", "", "NaN or infinity", None),
        ("noise", "noise accumulate", "draw other random numbers", None),
    ],
)
def test_what_cannot_be_told_is_unknown(preloaded, old, new, reason, mark):
    found = parity(preloaded, old, new)
    assert found["verdict"] == "unknown" and reason in found["reason"] and found["advice"], found
    assert not mark or found["line"] == line_of(mark)


def test_sketches_measure_distances_and_survive_any_rearrangement():
    chance = random.Random(0)
    for trial in range(40):
        generator = torch.Generator().manual_seed(trial)
        size = chance.choice([1, 5, 1023, 1024, 1025, 5000, 70_000])
        x, y = torch.randn(2, size, dtype=torch.float64, generator=generator)
        gap = torch.tensor(sketching.by_place(x)) - torch.tensor(sketching.by_place(y))
        assert 0.3 < gap.norm() / (x - y).norm() < 2
        order = torch.randperm(size, generator=generator)
        parts = zip(x[order].chunk(2), y[order].chunk(2), strict=True)
        sums = [sketching.by_value(part, sketching.buckets_of(start)) for start, part in parts]
        whole = sketching.by_value(y, sketching.buckets_of(x))
        assert list(map(sum, zip(*sums, strict=True))) == pytest.approx(whole, abs=1e-9)
