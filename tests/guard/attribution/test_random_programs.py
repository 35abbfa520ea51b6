"""Programs made at random, and judged by the state in which they really leave torch."""

import json
import random
import re
import textwrap

PROGRAMS = 60
HEADER = """\
import asyncio, contextlib, functools, logging, threading, torch
from concurrent.futures import ThreadPoolExecutor
from torch.backends import cudnn
"""
SWITCHES = [
    ("cudnn.benchmark", "cudnn.benchmark = {}", "True"),
    ("getattr(cudnn, 'deterministic')", "setattr(cudnn, 'deterministic', {})", "True"),
    ("torch.get_default_dtype()", "torch.set_default_dtype({})", "torch.float64"),
]
# Each layer defines OUTER, which calls INNER. In a scope, RESTORE may be made to do nothing.
CALLS = [
    "def OUTER():\n INNER()",
    "class C_:\n def go(self):\n  INNER()\nOUTER = C_().go",
    "def OUTER():\n with ThreadPoolExecutor(1) as pool:\n  pool.submit(INNER).result()",
    "async def t_():\n INNER()\nasync def m_():\n await asyncio.gather(t_())\n"
    "def OUTER():\n with ThreadPoolExecutor(1) as pool:\n  pool.submit(asyncio.run, m_()).result()",
    "def g_():\n yield INNER()\ndef OUTER():\n list(g_())",
    "def OUTER():\n with torch.no_grad(), threading.Lock():\n  INNER()",
    "def OUTER():\n try:\n  INNER()\n finally:\n  logging.debug('done')",
]
_CONTEXT = (
    "@contextlib.contextmanager\ndef c_():\n old = READ\n try:\n  yield\n finally:\n  RESTORE\n"
)
_CLASS = (
    "class C_:\n def __enter__(self):\n  self.old = READ\n"
    " def __exit__(self, *error):\n  old = self.old\n  RESTORE\n"
)
SCOPES = [
    "def OUTER():\n old = READ\n try:\n  INNER()\n finally:\n  RESTORE",
    _CONTEXT + "def OUTER():\n with c_():\n  INNER()",
    _CONTEXT + "OUTER = c_()(INNER)",
    _CLASS + "def OUTER():\n with C_():\n  INNER()",
    _CLASS + "def OUTER(scope=C_):\n with scope():\n  INNER()",
    _CLASS + "def OUTER():\n with contextlib.ExitStack() as s:\n  s.enter_context(C_())\n  INNER()",
    "def u_(old):\n RESTORE\n"
    "def OUTER():\n with contextlib.ExitStack() as s:\n  s.callback(u_, READ)\n  INNER()",
    "def d_(f):\n @functools.wraps(f)\n def wrapper():\n  old = READ\n  try:\n   f()\n"
    "  finally:\n   RESTORE\n return wrapper\nOUTER = d_(INNER)",
    "def g_():\n old = READ\n yield\n RESTORE\ndef OUTER():\n for _ in g_():\n  INNER()",
    _CONTEXT + "async def m_():\n with c_():\n  await asyncio.to_thread(INNER)\n"
    "def OUTER():\n with ThreadPoolExecutor(1) as pool:\n  pool.submit(asyncio.run, m_()).result()",
]


def program(rng):
    own = rng.choice(SWITCHES)
    parts = [HEADER, f"def f0():\n {own[1].format(own[2])}"]
    depth = rng.randint(1, 5)
    for level in range(1, depth + 1):
        layer = re.sub(r"\b([a-zC]_)\b", rf"\g<1>{level}", rng.choice(rng.choice([CALLS, SCOPES])))
        read, write, _ = own if rng.random() < 0.7 else rng.choice(SWITCHES)
        restore = rng.choice(
            [write.format("old")] * 4 + ["pass", "if old is None: " + write.format("old")]
        )
        words = {"READ": read, "RESTORE": restore}
        for word, text in (words | {"OUTER": f"f{level}", "INNER": f"f{level - 1}"}).items():
            layer = layer.replace(word, text)
        parts.append(layer)
    return "\n".join([*parts, f"run = f{depth}\n"])


# First unguarded, for the truth. One that leaks runs again in a child, whose end reports it.
DRIVER = textwrap.dedent(f"""
    import json, multiprocessing, sys, torch

    def state():
        cudnn = torch.backends.cudnn
        return cudnn.benchmark, cudnn.deterministic, torch.get_default_dtype()

    def reset():
        torchguard.set_flags(
            cudnn_benchmark=False, cudnn_deterministic=False, default_dtype=torch.float32
        )

    def restores(name):
        before = state()
        __import__(name).run()
        after = state()
        reset()
        return before == after

    import torchguard
    names = [f"program_{{number}}" for number in range({PROGRAMS})]
    truth = {{name: restores(name) for name in names}}
    print(json.dumps(truth))

    import torchguard.enforce

    def attempt(name):
        try:
            sys.modules[name].run()
        except torchguard.Violation:
            assert not truth[name], name

    for name in names:
        before = state()
        attempt(name)
        if state() != before:
            reset()
            child = multiprocessing.get_context("fork").Process(target=attempt, args=[name])
            child.start()
            child.join()
""")


def test_what_restores_is_left_alone_and_what_does_not_is_found(forked):
    rng = random.Random(0)
    files = {f"program_{number}.py": program(rng) for number in range(PROGRAMS)}
    outcome = forked(DRIVER, files)
    assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
    truth = json.loads(outcome.stdout)
    found = {finding.path.rpartition("/")[2].removesuffix(".py") for finding in outcome.findings}
    assert found == {name for name, restores in truth.items() if not restores}
    assert {finding.rule for finding in outcome.findings} == {"unscoped-flag", "leaked-flag"}
    assert PROGRAMS / 4 < len(found) < PROGRAMS * 3 / 4
