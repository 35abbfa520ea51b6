"""What a traced program leaves in its trace, and that it computes what it would untraced."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from itertools import pairwise

import pytest

from torchguard.guard import TRACE_VARIABLE
from torchguard.repro.compare.sides import stored_run
from torchguard.repro.compare.unknowns import own_faults
from torchguard.repro.protocol.trace import Plan

PRELUDE = """\
import copy, json, os, random, sys, torch
import torchguard.enforce
from torch import nn
torch.manual_seed(0)
random.seed(0)
def train(model, optimizer, steps=1):
    for _ in range(steps):
        optimizer.zero_grad()
        loss = model(torch.randn(4, 8)).square().mean()
        loss.backward()
        optimizer.step()
        print(loss.item())
"""
QUANTITIES = {"initial", "outputs", "loss", "gradients", "parameters", "batch"}


def program(body):
    return PRELUDE + textwrap.dedent(body)


def traces(root):
    files = sorted(root.glob(".torchguard/*/*.trace"))
    found = [[json.loads(line) for line in file.read_text().splitlines()] for file in files]
    return sorted(found, key=lambda events: events[0]["time"])


def traced(run, body, status=0, **plan):
    outcome = run(program(body), env={TRACE_VARIABLE: Plan(**plan).to_text()})
    assert outcome.status == status and "internal error" not in outcome.stderr, outcome.stderr
    return outcome, traces(outcome.root)


def steps_of(events):
    return [event for event in events if event["event"] == "step"]


def test_training_of_every_style(forked):
    body = """
        import numpy, torchguard
        numpy.random.seed(0)
        model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.Linear(16, 1))
        model(torch.ones(8))
        plain = torch.optim.SGD([*model.parameters(), nn.Parameter(torch.ones(2))], 0.1)
        train(model, plain, 2)

        for weight in (1.0, 3.0):  # Accumulation.
            (model(torch.ones(8)).sum() * 0 + weight).backward()
        plain.step()

        class Derived(torch.optim.SGD):
            def step(self):
                super().step()
        with torchguard.flags(cudnn_benchmark=True):
            train(model, Derived(model.parameters(), 0.1))

        search = torch.optim.LBFGS(model.parameters(), max_iter=3)
        def closure():
            search.zero_grad()
            loss = model(torch.ones(8)).square().sum()
            loss.backward()
            return loss
        search.step(closure)

        scaler = torch.amp.GradScaler("cpu")
        fused = torch.optim.Adam(model.parameters(), fused=True)
        for optimizer, factor in ((plain, float("inf")), (fused, 1.0)):  # The first is skipped.
            optimizer.zero_grad()
            scaler.scale(model(torch.ones(8)).sum() * factor).backward()
            scaler.step(optimizer)
            scaler.update()

        table = nn.Embedding(50, 8, sparse=True)
        sparse = torch.optim.SparseAdam(table.parameters())
        hidden = table(torch.arange(9))
        torch.utils.checkpoint.checkpoint(model, hidden, use_reentrant=True).sum().backward()
        numpy.random.rand()
        sparse.step()
        print([p.tolist() for p in (*model.parameters(), table.weight)])
        print(torch.rand(1).item(), random.random(), numpy.random.rand())
        print([name for name in sys.modules if "torchguard.repro" in name], file=sys.stderr)
    """
    untraced = forked(program(body))
    assert untraced.stderr.endswith("[]\n") and traces(untraced.root) == []
    outcome, [events] = traced(forked, body)
    assert outcome.stdout == untraced.stdout
    # A pass before the first step is written too, in case no optimizer is ever used.
    call, *steps = steps_of(events)
    assert (call["unit"], call["number"]) == ("call", 1)
    assert [step["number"] for step in steps] == [1, 2, 3, 4, 5, 6, 7]
    assert [step["optimizer"] for step in steps] == [0, 0, 0, 1, 2, 3, 4]
    assert [step["number"] for step in steps if "initial" in step] == [1, 4, 5, 6, 7]
    assert all({"loss", "gradients", "parameters"} <= step.keys() for step in steps)
    losses = [*map(float, outcome.stdout.split()[:2]), 2.0]
    assert [step["loss"]["sketch"] for step in steps[:3]] == [[loss] for loss in losses]
    assert steps[3]["initial"]["digest"] != steps[3]["parameters"]["digest"]
    assert steps[4]["initial"] == steps[3]["parameters"]
    assert steps[0]["at"] == {"path": str(outcome.root / "main.py"), "line": 11}
    assert "sketch" not in steps[0]["batch"]
    before, after = (step["generators"] for step in steps[-2:])
    assert [name for name in after if after[name] != before[name]] == ["torch", "numpy"]
    benchmark = [
        (following["number"], "cudnn_benchmark" in event["state"]["switches"])
        for event, following in pairwise(
            e for e in events if e["event"] == "settings" or e in steps
        )
        if event["event"] == "settings" and following in steps
    ]
    assert benchmark == [(1, False), (4, True), (5, False)]
    assert events[-1] == {"event": "end", "reason": "exit"}


def test_calls_are_steps_without_an_optimizer(forked):
    body = """
        import dataclasses, threading
        @dataclasses.dataclass
        class Result:
            parts: dict
        class Model(nn.Sequential):
            def forward(self, x, *, module):
                return Result({"y": [super().forward(x) + module]})
        class Rows(torch.utils.data.Dataset):
            def __len__(self): return 3
            def __getitem__(self, index): return nn.ReLU()(torch.ones(8))
        model = Model(nn.Linear(8, 8), nn.Tanh())
        for batch, shift in zip(torch.utils.data.DataLoader(Rows(), num_workers=1), (0, 0, 1)):
            model(batch, module=shift)
        nn.Identity()("no tensor")
        thread = threading.Thread(target=nn.Linear(8, 8), args=(batch,))
        thread.start(), thread.join()
    """
    _, [events] = traced(forked, body)
    steps = steps_of(events)
    assert [(step["unit"], step["number"]) for step in steps] == [("call", n) for n in (1, 2, 3)]
    assert {"event": "unseen", "what": "threads"} in events
    assert steps[0]["outputs"] == steps[1]["outputs"] != steps[2]["outputs"]
    assert steps[0]["batch"] == steps[2]["batch"]


def test_ranks_have_their_own_traces_and_shards(forked):
    body = """
        import torch.distributed as dist
        from torch.distributed.tensor import DTensor, Shard
        def work(rank):
            model = nn.Linear(8, 8)
            model(torch.ones(8))
            dist.init_process_group("gloo", f"file://{os.getcwd()}/meet", rank=rank, world_size=2)
            torch.rand(rank)
            train(nn.parallel.DistributedDataParallel(model), torch.optim.SGD(model.parameters()))
            mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
            shard = nn.Parameter(DTensor.from_local(torch.full((3,), 1.0 + rank), mesh, [Shard(0)]))
            shard.grad = torch.ones_like(shard)
            model(torch.ones(8))
            torch.optim.SGD([shard]).step()
            dist.barrier()
            sys.exit(3 * rank)
        forks = torch.multiprocessing.get_context("fork")
        ranks = [forks.Process(target=work, args=(rank,)) for rank in (0, 1)]
        [rank.start() for rank in ranks], [rank.join() for rank in ranks]
    """
    a, b = sorted(traced(forked, body)[1], key=lambda events: events[0]["rank"])
    assert [(events[0]["rank"], events[0]["world"]) for events in (a, b)] == [(0, 2), (1, 2)]
    differing = [
        {name for name in QUANTITIES if one.get(name) != other.get(name)}
        for one, other in zip(steps_of(a), steps_of(b), strict=True)
    ]
    assert differing == [{"outputs", "batch", "loss"}, {"initial", "parameters"}]
    assert (a[-1]["reason"], b[-1]["reason"]) == ("exit", "crash")


def test_compiled_code_keeps_its_graphs_and_its_steps_are_counted(forked):
    body = """
        graphs = []
        def backend(graph, inputs):
            graphs.append(len(graph.graph.nodes))
            return graph
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = nn.Sequential(nn.Linear(8, 8), nn.Dropout())
                self.layers[0].register_forward_hook(lambda module, x, y: y * 2)
            def forward(self, x):
                return self.layers(x)
        model, in_place = Model(), nn.Linear(8, 8)
        compiled = torch.compile(model, backend=backend, fullgraph=True)
        compiled(torch.ones(4, 8))
        in_place.forward = torch.compile(lambda x: model(x) + 1, backend=backend, fullgraph=True)
        in_place(torch.ones(8))
        model.compile(backend=backend, fullgraph=True)
        model(torch.ones(4, 8))
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        optimizer.step = torch.compile(optimizer.step, backend=backend)
        train(compiled, optimizer, 3)
        counters = torch._dynamo.utils.counters
        print(graphs, sum(counters["graph_break"].values()), dict(counters["frames"]))
    """
    untraced = forked(program(body))
    outcome, [events] = traced(forked, body)
    assert outcome.stdout == untraced.stdout
    passes, steps = steps_of(events)[:-3], steps_of(events)[-3:]
    # Old releases show the wrapper that `compile` returns as a module of its own: one pass fewer.
    assert [step["unit"] for step in passes] in (["call"], ["call"] * 2)
    assert [step["unit"] for step in steps] == ["optimizer"] * 3
    assert [step["loss"]["sketch"][0] for step in steps] == [
        float(loss) for loss in outcome.stdout.split()[:3]
    ]
    digests = [steps[0]["initial"], *(step["parameters"] for step in steps)]
    assert len({fingerprint["digest"] for fingerprint in digests}) == 4


SAVES_AT_THE_END = """
    import atexit, signal
    def save(*_):
        open("checkpoint", "w").close()
    atexit.register(save)
    signal.signal(signal.SIGTERM, save)
    signal.signal(signal.SIGINT, save)
    model = nn.Linear(8, 8)
    try:
        while True:
            print(model(torch.ones(8)).shape)
    finally:
        save()
"""


def test_without_a_supervisor_the_limit_ends_the_process(forked):
    outcome, [events] = traced(forked, SAVES_AT_THE_END, steps=3)
    assert len(steps_of(events)) == 3 and events[-1] == {"event": "end", "reason": "limit"}
    assert len(outcome.stdout.splitlines()) == 300  # In case training would follow.
    assert not (outcome.root / "checkpoint").exists()


def test_transforms_alone_do_not_reach_the_limit(forked):
    body = """
        for module in [nn.ReLU()] * 5 + [nn.Linear(8, 8)] * 5:
            module(torch.ones(8))
    """
    _, [events] = traced(forked, body, steps=2)
    assert [step["unit"] for step in steps_of(events)] == ["transform"] * 2 + ["call"] * 2


def test_an_evaluation_before_the_optimizer_does_not_reach_the_limit(forked):
    body = """
        model = nn.Linear(8, 8)
        for _ in range(5):
            model(torch.ones(8))
        optimizer = torch.optim.SGD(model.parameters())
        while True:
            optimizer.step()
    """
    _, [events] = traced(forked, body, steps=2)
    assert [step["unit"] for step in steps_of(events)] == ["call"] * 2 + ["optimizer"] * 2


def test_calls_do_not_stop_a_process_whose_optimizer_is_awaited(forked):
    body = "model = nn.Linear(8, 8)\nfor _ in range(200): model(torch.ones(8))"
    _, [events] = traced(forked, body, steps=1, unit="optimizer")
    assert len(steps_of(events)) == 1 and events[-1]["reason"] == "exit"


def test_at_the_limit_a_process_waits_and_runs_no_handler(project):
    project.write({"main.py": program(SAVES_AT_THE_END)})
    (lease := project.root / "lease").touch()
    env = {TRACE_VARIABLE: Plan(2).to_text(), "TORCHGUARD_LEASE": str(lease)}
    process = subprocess.Popen([sys.executable, "main.py"], cwd=project.root, env=os.environ | env)
    while not any('"limit"' in path.read_text() for path in project.root.rglob("*.trace")):
        assert process.poll() is None
        time.sleep(0.05)
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGTERM):
        process.send_signal(number)
        time.sleep(0.1)
    assert process.poll() is None
    lease.unlink()
    assert process.wait(60) == 0
    assert not (project.root / "checkpoint").exists()


@pytest.mark.usefixtures("preloaded")
def test_a_crash_is_recorded_without_its_words(fresh):
    _, [events] = traced(fresh, "nn.ReLU()(torch.ones(1))\nraise KeyError('a name')", status=1)
    assert events[-1] == {"event": "end", "reason": "crash", "message": "KeyError"}


def test_a_trace_that_cannot_be_written_ends_and_the_program_goes_on(forked):
    body = """
        import resource, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        module, free = nn.ReLU(), resource.RLIM_INFINITY
        for limit in (free, free, 600, free):
            resource.setrlimit(resource.RLIMIT_FSIZE, (limit, free))
            module(torch.ones(1))
        print("done")
    """
    outcome, [events] = traced(forked, body)
    assert outcome.stdout == "done\n" and outcome.stderr.count("cannot write the trace") == 1
    assert [event["event"] for event in events] == ["trace", "settings", "step"]
    side = stored_run(str(outcome.root / ".torchguard"))
    assert "could not be written: File too large" in next(own_faults("A", side, [])).reason
