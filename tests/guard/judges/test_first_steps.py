"""`late-seed`, `rng-in-backward`, and the watch over the first steps that both rely on."""

from pathlib import Path

import pytest

START = """
import copy, sys, threading
import torchguard.enforce
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

def train(*models, steps=1):
    parameters = [p for model in models for p in model.parameters()]
    optimizer = torch.optim.SGD(parameters, lr=0.1)
    for _ in range(steps):
        sum(p.float().sum() for p in parameters if p.requires_grad).backward()
        optimizer.step()

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(4, 4), nn.Conv1d(2, 2, 2)

class Drawn(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(5) * 0.02)

class Filled(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(6))
        self.weight.data.normal_()

FIXED = torch.linspace(0.1, 0.9, 16).view(4, 4)
"""

LATE = """
net = Net()  # warned: late-seed
tiny = nn.Linear(1, 1)  # warned: late-seed
cast = nn.LSTM(3, 3).bfloat16()  # warned: late-seed
drawn = Drawn()  # warned: late-seed
filled = Filled()  # warned: late-seed
original = nn.Embedding(9, 3, padding_idx=0)  # warned: late-seed
many = nn.Sequential(*[nn.Linear(2, 3) for _ in range(40)])  # warned: late-seed
again = nn.Linear(4, 4, bias=False)  # warned: late-seed
again.weight.data.normal_()
nn.Module().tied = tiny.weight
torch.manual_seed(0)
train(net, tiny, cast, drawn, filled, copy.deepcopy(original), many, again, steps=2)
"""

WITHOUT_A_MODULE = """
broken = nn.Parameter(  # warned: late-seed
    torch.randn(8, 8)
)
values = torch.empty(7).uniform_()
in_two_steps = nn.Parameter(values)  # warned: late-seed
given = nn.Parameter(FIXED + 1)  # Not torch.randn(4, 4).
own_generator = nn.Parameter(torch.randn(3, generator=torch.Generator().manual_seed(1)))
torch.manual_seed(0)
train(nn.ParameterList([broken, in_two_steps, given, own_generator]))
"""

HARMLESS = """
loaded = nn.Linear(4, 4, bias=False)
nn.init.normal_(loaded.weight)
loaded.load_state_dict({"weight": FIXED})
torch.rand(3)
given = nn.ParameterList([nn.Parameter(FIXED + 1)])
by_hand = nn.Linear(4, 4, bias=False)
by_hand.weight.data.copy_(FIXED + 2)
pretrained = nn.Embedding.from_pretrained(FIXED + 3, freeze=False)
constant, thrown_away, frozen = nn.LayerNorm(4), Net(), Net().requires_grad_(False)
loaded_later, drawn_again = nn.Linear(4, 4, bias=False), nn.Linear(4, 4)
with torchguard.seeded(1):
    under_a_seed = Net()
own_generator = nn.Linear(4, 4, bias=False)
nn.init.normal_(own_generator.weight, generator=torch.Generator().manual_seed(1))
many = nn.Sequential(*[nn.Linear(4, 4, bias=False) for _ in range(20)])
for layer in many:
    layer.weight.data = FIXED + 4
with torch.device("meta"):
    Net()
torch.manual_seed(0)
loaded_later.load_state_dict({"weight": FIXED})
drawn_again.reset_parameters()
train(loaded, given, by_hand, pretrained, constant, frozen, loaded_later, drawn_again, many)
train(under_a_seed, own_generator, Net())
"""

SEEDS_ONLY_IN_A_SCOPE = """
net = Net()
with torchguard.seeded(1):
    torch.rand(1)
train(net)
"""

CLOSURE_OF_A_SUBCLASS = """
class Child(torch.optim.SGD):
    def step(self, closure):
        return super().step(closure)

net = nn.Linear(2, 2)  # warned: late-seed
torch.manual_seed(0)
torch.optim.SGD(net.parameters())
optimizer = Child(net.parameters())
hooks = sys.modules["torch.optim.optimizer"]
for _ in range(16):
    assert hooks._global_optimizer_pre_hooks
    optimizer.step(lambda: net(torch.ones(2)).sum().backward())
assert not hooks._global_optimizer_pre_hooks and not hooks._global_optimizer_post_hooks
assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward
"""

NEVER_STEPS = """
x = torch.ones(1, requires_grad=True)
assert torch.autograd._engine_run_backward is not torch.autograd.graph._engine_run_backward
for _ in range(1024):
    x.backward()
assert torch.autograd._engine_run_backward is torch.autograd.graph._engine_run_backward
"""

COMPILED_STEP = """
net = nn.Linear(2, 2)  # warned: late-seed
torch.manual_seed(0)
optimizer = torch.optim.SGD(net.parameters())
step = torch.compile(optimizer.step, backend="eager")
for number in range(20):
    net(torch.ones(2)).sum().backward()
    with torch._dynamo.config.patch(error_on_recompile=number > 1):
        step()
"""

BACKWARD = """
class Again(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, replays):
        ctx.x, ctx.state = x, torch.get_rng_state() if replays else None
        return torch.dropout(x, 0.5, True)

    @staticmethod
    def backward(ctx, gradient):
        x = ctx.x.detach().requires_grad_()
        if ctx.state is not None:
            torch.set_rng_state(ctx.state)
        with torch.enable_grad():
            return torch.autograd.grad(torch.dropout(x, 0.5, True), x, gradient)[0], None

x, drop = torch.ones(8, requires_grad=True), nn.Dropout()
Again.apply(x, False).sum().backward()  # warned: rng-in-backward
torch.autograd.grad(Again.apply(x, False).sum(), x)  # warned: rng-in-backward
drop(Again.apply(x, True)).sum().backward()
for reentrant in True, False:
    checkpoint(drop, x, use_reentrant=reentrant).sum().backward()
mixed = checkpoint(drop, Again.apply(x, False), use_reentrant=True)
mixed.sum().backward()  # warned: rng-in-backward

asked, drew, done = threading.Event(), threading.Event(), threading.Event()
threading.Thread(target=lambda: (asked.wait(), torch.rand(1), drew.set(), done.wait())).start()
y = x * 2
y.register_hook(lambda gradient: (asked.set(), drew.wait(), gradient)[-1])
y.sum().backward()
done.set()
"""

ON_A_GPU = """
torch.cuda.init()
x = torch.ones(2, requires_grad=True)
x.sum().backward()
x.register_hook(lambda gradient: (torch.cuda.default_generators[1].next_stream(4), gradient)[1])
x.sum().backward()  # warned: rng-in-backward
"""


@pytest.mark.parametrize(
    "name",
    [
        "LATE",
        "WITHOUT_A_MODULE",
        "HARMLESS",
        "SEEDS_ONLY_IN_A_SCOPE",
        "CLOSURE_OF_A_SUBCLASS",
        "NEVER_STEPS",
        "COMPILED_STEP",
        "BACKWARD",
    ],
)
def test_exactly_the_marked_lines_are_reported(forked, name):
    forked(START + globals()[name]).check()


def test_a_draw_on_a_gpu_in_backward(forked):
    stand_in = Path(__file__).parents[2] / "support" / "stand_in_cuda.py"
    files = {"stand_in_cuda.py": stand_in.read_text()}
    outcome = forked("import stand_in_cuda\n" + START + ON_A_GPU, files).check()
    assert "on cuda:1" in outcome.stderr
