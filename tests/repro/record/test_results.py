"""Real programs, run twice: each kind of result makes a difference, and nothing else does."""

import json
import textwrap

import pytest

from torchguard.guard import TRACE_VARIABLE
from torchguard.repro.compare.sides import stored_run
from torchguard.repro.compare.verdict import compare
from torchguard.repro.output import render
from torchguard.repro.protocol.trace import Plan

PRELUDE = """\
import copy, os, random, numpy, torch
import torchguard.enforce
from torch import nn
torch.manual_seed(0)
B = int(os.environ["B"])
own = torch.Generator().manual_seed(B)
x, y = torch.randn(16, 8), torch.randn(16, 8)
model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Linear(8, 8))
def train(steps=3, parameters=None, labels=y, after=lambda: None):
    optimizer = torch.optim.SGD(parameters or model.parameters(), 0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        (model(x) - labels).square().mean().backward()
        optimizer.step()
        with torch.no_grad():
            after()
    torch.set_grad_enabled(False)
    model.eval()
"""


@pytest.fixture
def twice(forked):
    def run(body, **plan):
        sides = []
        for b in "01":
            env = {TRACE_VARIABLE: Plan(**plan).to_text(), "B": b}
            outcome = forked(PRELUDE + textwrap.dedent(body), env=env)
            assert outcome.status == 0, outcome.stderr
            sides.append(stored_run(str(outcome.root / ".torchguard")))
        return compare(*sides)

    return run


AVERAGE = """
    average = copy.deepcopy(model)
    train(after=lambda: average[2].weight.data.lerp_(model[2].weight, 0.1 + B / 2))
"""
BY_HAND = """
    w = torch.ones(8, requires_grad=True)
    for _ in range(3):
        (x @ w).sum().backward()
        w.data -= (0.1 + B) * w.grad
"""
AS_ARRAY = """
    class Model(nn.Linear):
        def forward(self, x):
            return {"scores": super().forward(x).detach().numpy() + B}
    Model(8, 8)(x)
"""


@pytest.mark.parametrize(
    ("body", "step", "quantity", "name"),
    [
        ("train(); model(x + B)", 4, "evaluation", "Sequential"),
        ("train(after=lambda: model[0](x + B))", 2, "evaluation", "0"),
        ("train(); (model(x) - y * B).abs().mean()", 4, "metrics", None),
        ("model[1].momentum += B / 2; train()", 1, "buffers", "1.running_mean"),
        (AVERAGE, 2, "weights", "Sequential#2.2.weight"),
        (BY_HAND, 1, "weights", "a tensor of shape [8]"),
        ("train(); model(x); model[0].bias += B", 4, "parameters", "0.bias"),
        ("train(); torch.save({'ema': [model[0].weight * B]}, 'a.pt')", 3, "saved", None),
        ("torch.multinomial(model(x).softmax(-1), 1, generator=own)", 1, "samples", None),
        (
            "model(x); torch.manual_seed(B); nn.functional.gumbel_softmax(model(x))",
            2,
            "samples",
            None,
        ),
        ("(model(x) + torch.randn(8, generator=own)).argmax()", 1, "samples", None),
        (AS_ARRAY, 1, "outputs", "Model"),
    ],
)
def test_each_kind_of_result_decides(twice, body, step, quantity, name):
    first = twice(body).first
    assert (first.step, first.quantity) == (step, quantity)
    assert name is None or name in first.results[0].names


def test_what_is_no_result_does_not(twice):
    result = twice("""
        class Heads(nn.Linear):
            def forward(self, x, stamp):
                pairs = [("stamp", stamp), ("a", x + 1), (f"id{B}", super().forward(x))]
                return dict(pairs[:: 1 - 2 * B], seconds=float(B))
        heads, timing = Heads(8, 8), torch.full((8,), float(B))
        train(parameters=[*model.parameters()][:: 1 - 2 * B], after=lambda: nn.ReLU()(timing))
        unused = nn.Linear(8, 8).apply(lambda layer: layer.bias.fill_(B))
        scores = heads(x, timing)["a"]
        torch.rand(3, generator=own), torch.randn_like(scores), (scores - y).mean() / (1 + B)
        torch.save({"model": model.state_dict(), "seconds": timing}, "last.pt")
    """)
    assert (result.verdict, result.steps, result.ending) == ("same", 3, "end")
    assert "Both runs went to their end." in render(result, "text")


def test_other_labels_are_not_called_an_equal_batch(twice):
    result = twice("train(labels=y + B)")
    text, first = render(result, "text"), json.loads(render(result, "json"))["first_difference"]
    assert "by the labels" in text and "batch is equal" not in text
    assert first["losses"]["a"] < first["losses"]["b"] and "2" in first["modules"]
    assert [(point.step, point.distance > 0) for point in result.tracks[0].curve] == [
        (number, True) for number in (1, 2, 3)
    ]


def test_other_shapes_have_no_distance(twice):
    result = twice("model(torch.cat([x, x])[: 16 + 8 * B])")
    assert result.first.size is None and "in shape" in render(result, "text")


def test_the_evaluation_after_the_limit_counts_and_one_that_is_left_out_is_named(twice):
    result = twice("train(); [model(x + B) for _ in range(9)]", steps=3)
    assert render(result, "text").startswith("Different after the last step, 3.")
    result = twice("train(after=lambda: B and model[0](x))", steps=2)
    assert result.verdict == "unknown" and "outputs in evaluation" in result.not_compared[0]


def test_a_draw_outside_torch_is_never_the_same(twice):
    body = "rng = numpy.random.default_rng({}); rng.choice(model(x).detach().numpy()[0])"
    result = twice(body.format("B"))
    assert result.verdict == "unknown" and "leave torch" in result.reason
    assert twice(body.format("1")).verdict == "same"


def test_many_optimizers_and_many_modules_make_one_step(twice):
    in_backward = """
        optimizers = {p: torch.optim.SGD([p], 0.1) for p in model.parameters()}
        for p in optimizers:
            p.register_post_accumulate_grad_hook(lambda p: optimizers[p].step())
        for number in range(9):
            model(x + B * (number == 2)).square().sum().backward()
    """
    result = twice(in_backward, steps=4)
    assert (result.steps, result.first.step) == (4, 3)
    result = twice("[model[2](model[0](x + B * (n == 2))) for n in range(9)]", steps=4)
    assert (result.steps, result.first.step, result.first.results[0].names) == (4, 3, ("0", "2"))


def test_an_optimizer_that_never_steps(twice):
    body = """
        optimizer = torch.optim.SGD(model.parameters())
        for p in model.parameters():
            p.register_post_accumulate_grad_hook(lambda p: p.data.sub_(p.grad / 99) is None or None)
        while True:
            model(x).square().mean().backward()
    """
    result = twice(body, steps=3)
    assert (result.verdict, result.steps, result.ending) == ("same", 3, "limit")


def test_a_fault_of_the_tracer_is_unknown(twice):
    result = twice(
        """
        from torchguard.torch_state.tensor_sums import TensorSum
        def add(*arguments):
            raise MemoryError
        train(9, after=lambda: setattr(TensorSum, "add", add))
    """,
        steps=3,
    )
    assert result.verdict == "unknown" and "MemoryError in add" in result.reason


def test_the_program_is_left_as_it_is(twice):
    result = twice("""
        import pickle
        deep = nn.Linear(8, 8)
        for _ in range(220):
            deep = nn.Sequential(deep)
        import sys, traceback
        sys.setrecursionlimit(1000 + len(traceback.extract_stack()))
        assert pickle.loads(pickle.dumps(nn.Module.__call__)) is nn.Module.__call__
        pickle.dumps(model.__call__)
        deep(x)
        with torch.device("cpu"):
            scores = model(x)
        torch.compile(lambda t: t.sin() + 1, backend="eager", fullgraph=True)(scores)
        Wide = type("Wide", (nn.Linear,), {"forward": lambda _, t: t.expand(2**30, -1, -1)})
        Wide(1, 1)(x * float("nan"))
    """)
    assert result.verdict == "same" and "NaN or infinity" in result.notes[0]
