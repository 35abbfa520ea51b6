"""`flags`, `seeded` and `allow` in threads and tasks that end them in any order."""

import pytest

PRELUDE = """
import asyncio, contextvars, os, random, signal, sys, threading
from concurrent.futures import ThreadPoolExecutor
import numpy, torch, torchguard
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.rules.waivers import waived
from torchguard.torch_state import access

def everything():
    streams = random.getstate(), list(numpy.random.get_state()[1]), torch.get_rng_state().tolist()
    derived = torchguard.generator("a").initial_seed()
    return [access.read(switch) for switch in SWITCHES.values()], streams, derived

torchguard.seed(1)
before = everything()
"""

INTERLEAVINGS = """
NAMES = ["cudnn_benchmark", "default_dtype", "deterministic_algorithms", "math_sdp",
         "float32_matmul_precision", "cuda_matmul_allow_tf32", "mkldnn_conv_fp32_precision"]
NAMES = [name for name in NAMES if access.exists(SWITCHES[name])]
RULES = ["unscoped-flag", "global-reseed", "partial-seed"]
threads = [ThreadPoolExecutor(1) for _ in range(2)]
runners = [lambda *call, t=t: t.submit(*call).result() for t in threads]
runners += [contextvars.copy_context().run for _ in range(2)]  # What a task has of its own.

def new_scope(dice):
    kind = dice.choice(["flags", "flags", "seeded", "allow"])
    if kind == "flags":
        names = dice.sample(NAMES, dice.randint(1, 3))
        values = {name: dice.choice(SWITCHES[name].choices) for name in names}
        return torchguard.flags(**values), values
    value = dice.randrange(2, 99) if kind == "seeded" else dice.choice(RULES)
    return getattr(torchguard, kind)(value), {kind: value}

for trial in range(40):
    dice = random.Random(trial)
    scopes, held = [new_scope(dice) for _ in range(5)], []
    for step in range(99):
        if step < 10 and (not held or dice.random() < 0.65):
            run, (scope, values) = dice.choice(runners), dice.choice(scopes)
            if any(r is run and s is scope for r, s, _ in held):
                continue
            run(scope.__enter__)
            held.append((run, scope, values))
        elif held:
            run, scope, _ = held.pop(dice.randrange(len(held)))
            run(scope.__exit__, None, None, None)
        else:
            break
        newest = {name: value for *_, values in held for name, value in values.items()}
        assert torch.initial_seed() == newest.get("seeded", 1), trial
        if "seeded" in newest:
            torch.rand(1), random.random(), numpy.random.rand()
        for name in NAMES[:4]:
            assert access.read(SWITCHES[name]) == newest.get(name, SWITCHES[name].default), trial
        precisions = [(n, v) for *_, values in held for n, v in values.items() if n in NAMES[4:]]
        for name, value in precisions[-1:]:
            assert access.read(SWITCHES[name]) in (value, None) or value == "none", trial
        for run in runners:
            assert run(waived.get) == {v["allow"] for r, _, v in held if r is run and "allow" in v}
    assert everything() == before, trial
"""

SERVER = """
shared = torchguard.flags(cudnn_benchmark=True, float32_matmul_precision="medium")

@torchguard.seeded(3)
def request(_):
    with shared:
        assert torch.backends.cudnn.benchmark and torch.initial_seed() == 3
        assert torch.get_float32_matmul_precision() == "medium"
        torch.rand(1)

sys.setswitchinterval(1e-5)
signal.signal(signal.SIGALRM, lambda *_: request(0))
with ThreadPoolExecutor(4) as pool:
    results = pool.map(request, range(200))
    for _ in range(5):
        if (child := os.fork()) == 0:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            with torchguard.flags(math_sdp=False):
                os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
        request(0)
    list(results)
signal.setitimer(signal.ITIMER_REAL, 0)
assert everything() == before

@torchguard.flags(default_dtype="float64")
@torchguard.seeded(4)
async def task(turns):
    for _ in range(turns):
        await asyncio.sleep(0)
        assert torch.get_default_dtype() == torch.float64 and torch.initial_seed() == 4

async def settings():
    torchguard.set_flags(default_dtype="bfloat16")
    torchguard.seed(9)

async def serve(*more):
    await asyncio.gather(task(1), task(3), task(2), *more)

asyncio.run(serve())
assert everything() == before
asyncio.run(serve(settings()))
assert torch.get_default_dtype() == torch.bfloat16 and torch.initial_seed() == 9

with torchguard.flags(default_dtype="float64"), torchguard.seeded(4):
    torchguard.set_flags(default_dtype="float16")
    torchguard.seed(5)
    assert torch.get_default_dtype() == torch.float16 and torch.initial_seed() == 5
assert torch.get_default_dtype() == torch.bfloat16 and torch.initial_seed() == 9
"""


@pytest.mark.parametrize("program", [INTERLEAVINGS, SERVER], ids=["interleavings", "server"])
@pytest.mark.parametrize("guarded", [False, True])
def test_the_newest_holds_and_the_last_puts_all_back(forked, program, guarded):
    outcome = forked("import torchguard.enforce" * guarded + PRELUDE + program)
    outcome.check() if guarded else outcome.check_unguarded()
