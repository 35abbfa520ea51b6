"""One table of scope idioms, which the plugin and the guard must judge alike.

Each is the body of a module in a package, after HEADER. Calling its `run()` performs the writes,
starting from torch's defaults. A line ending in `# unscoped` is the only kind that is reported.
Of one that ends in `# doubted` it cannot be told, so the static half reports it under `strict`.
"""

import functools
import textwrap

HEADER = """\
import contextlib
import unittest

import torch
import torchguard
from torch.backends import cudnn


def run_case(case):
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromTestCase(case).run(result)
    assert result.wasSuccessful(), result.errors + result.failures


"""

_BODIES = {
    "bare": """
        def run():
            cudnn.benchmark = True  # unscoped
    """,
    "write_before_try": """
        def run():
            before = cudnn.benchmark
            cudnn.benchmark = True
            try:
                pass
            finally:
                cudnn.benchmark = before
    """,
    "write_inside_try": """
        def run():
            before = torch.get_default_dtype()
            try:
                if before is not torch.float64:
                    torch.set_default_dtype(torch.float64)
            finally:
                torch.set_default_dtype(before)
    """,
    "finally_restores_another_switch": """
        def run():
            cudnn.benchmark = True  # unscoped
            try:
                cudnn.deterministic = True
            finally:
                cudnn.deterministic = False
    """,
    "finally_restores_the_same_name_elsewhere": """
        def run():
            cudnn.allow_tf32 = False  # unscoped
            try:
                torch.backends.cuda.matmul.allow_tf32 = True
            finally:
                torch.backends.cuda.matmul.allow_tf32 = False
    """,
    "finally_is_already_over": """
        def run():
            try:
                cudnn.benchmark = True
            finally:
                cudnn.benchmark = False
            cudnn.benchmark = True  # unscoped
    """,
    "finally_restores_through_another_view": """
        def run():
            before = torch.get_float32_matmul_precision()
            try:
                torch.backends.cuda.matmul.allow_tf32 = True
            finally:
                torch.set_float32_matmul_precision(before)
    """,
    "finally_calls_a_helper": """
        def put_back(value):
            cudnn.benchmark = value

        def run():
            before = cudnn.benchmark
            cudnn.benchmark = True
            try:
                pass
            finally:
                put_back(before)
    """,
    "one_helper_sets_and_restores": """
        def tune(value):
            cudnn.benchmark = value

        def run():
            before = cudnn.benchmark
            tune(True)
            try:
                pass
            finally:
                tune(before)
    """,
    "tuple_and_setattr": """
        def run():
            before = cudnn.benchmark, cudnn.deterministic
            setattr(cudnn, "benchmark", True)
            cudnn.deterministic = True
            try:
                pass
            finally:
                cudnn.benchmark, cudnn.deterministic = before
    """,
    "restore_further_down": """
        def run():
            before = cudnn.benchmark
            cudnn.benchmark = True  # unscoped
            torch.ones(1)
            cudnn.benchmark = before
    """,
    "except_is_no_scope": """
        def run():
            try:
                cudnn.benchmark = True  # unscoped
            except ValueError:
                pass
    """,
    "unrelated_with": """
        def run():
            with torch.no_grad():
                cudnn.benchmark = True  # unscoped
    """,
    "inside_backend_flags": """
        def run():
            with cudnn.flags(enabled=True):
                cudnn.benchmark = True
                torch.backends.cuda.matmul.allow_tf32 = True  # unscoped
    """,
    "inside_torchguard_flags": """
        def run():
            with torchguard.flags(cudnn_benchmark=False):
                cudnn.benchmark = True
                cudnn.deterministic = True  # unscoped
    """,
    "inside_sdpa_kernel": """
        from torch.nn.attention import SDPBackend, sdpa_kernel

        def run():
            with sdpa_kernel(SDPBackend.MATH):
                torch.backends.cuda.enable_flash_sdp(True)
    """,
    "inside_own_context": """
        @contextlib.contextmanager
        def preserved():
            before = cudnn.benchmark
            try:
                yield
            finally:
                cudnn.benchmark = before

        def run():
            with preserved():
                cudnn.benchmark = True
                cudnn.deterministic = True  # unscoped
    """,
    "after_yield": """
        @contextlib.contextmanager
        def tuned():
            cudnn.benchmark = True
            yield
            cudnn.benchmark = False

        def run():
            with tuned():
                pass
    """,
    "context_that_forgets": """
        @contextlib.contextmanager
        def tuned():
            cudnn.benchmark = True  # unscoped
            yield

        def run():
            with tuned():
                pass
    """,
    "plain_generator": """
        def batches():
            cudnn.benchmark = True  # doubted
            yield
            cudnn.benchmark = False

        def run():
            list(batches())
    """,
    "enter_and_exit": """
        class Tuned:
            def __enter__(self):
                self.before = cudnn.benchmark
                cudnn.benchmark = True
                cudnn.deterministic = True  # unscoped

            def __exit__(self, *error):
                cudnn.benchmark = self.before

        def run():
            with Tuned():
                pass
    """,
    "init_and_exit": """
        class Tuned:
            def __init__(self):
                self.before = cudnn.benchmark
                cudnn.benchmark = True

            def __enter__(self):
                return self

            def __exit__(self, *error):
                self.close()

            def close(self):
                cudnn.benchmark = self.before

        def run():
            with Tuned():
                pass
    """,
    "class_undoes_its_own_change": """
        class Tuner:
            def start(self):
                self.before = cudnn.benchmark
                cudnn.benchmark = True  # doubted

            def stop(self):
                cudnn.benchmark = self.before

        def run():
            tuner = Tuner()
            tuner.start()
            tuner.stop()
    """,
    "set_up_and_tear_down": """
        class Case(unittest.TestCase):
            def setUp(self):
                cudnn.benchmark = True

            def tearDown(self):
                cudnn.benchmark = False
                cudnn.deterministic = False

            def test(self):
                cudnn.deterministic = True

        def run():
            run_case(Case)
    """,
    "inherited_tear_down": """
        class Base(unittest.TestCase):
            def tearDown(self):
                cudnn.benchmark = False

        class Case(Base):
            def test(self):
                cudnn.benchmark = True

        def run():
            run_case(Case)
    """,
    "add_cleanup": """
        class Case(unittest.TestCase):
            def setUp(self):
                self.addCleanup(setattr, cudnn, "benchmark", cudnn.benchmark)
                cudnn.benchmark = True
                torch.set_default_dtype(torch.float64)
                self.addCleanup(lambda: torch.set_default_dtype(torch.float32))
                cudnn.deterministic = True  # unscoped

            def test(self):
                pass

        def run():
            run_case(Case)
    """,
    "exit_stack": """
        def run():
            with contextlib.ExitStack() as stack:
                stack.callback(torch.set_default_dtype, torch.get_default_dtype())
                torch.set_default_dtype(torch.float64)
    """,
    "monkeypatch": """
        import pytest

        def run():
            with pytest.MonkeyPatch.context() as monkeypatch:
                monkeypatch.setattr(cudnn, "benchmark", True)
    """,
    "anomaly_mode": """
        def run():
            with torch.autograd.set_detect_anomaly(True):
                pass
            with contextlib.ExitStack() as stack:
                stack.enter_context(torch.autograd.set_detect_anomaly(True))
            torch.autograd.set_detect_anomaly(True)  # unscoped
    """,
}

_TOOLS = """\
import asyncio, atexit, functools, io, logging, operator, tempfile, threading, weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

log = logging.getLogger(__name__)

def put(value):
    cudnn.benchmark = value

def off():
    put(False)

@contextlib.contextmanager
def keep():
    before = cudnn.benchmark
    try:
        yield
    finally:
        put(before)

@contextlib.contextmanager
def set_attr(holder, name, value):
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)

class Reset:
    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def close(self):
        off()

"""

_WRITE = "cudnn.benchmark = True"
_MISTAKE = f"{_WRITE}  # unscoped"

_RESTORING_CONTEXTS = {
    "conditional": ("", "keep() if log else contextlib.nullcontext()"),
    "rebound": ("scope = contextlib.nullcontext()\nif log:\n    scope = keep()", "scope"),
    "from_a_table": ("scopes = {'a': keep, 'b': contextlib.nullcontext}", "scopes['a']()"),
    "by_name": ("", "globals()['keep']()"),
    "from_a_factory": ("def make():\n    return Reset()", "make()"),
    "from_a_lambda": ("make = lambda: Reset()", "make()"),
    "from_a_partial": ("make = functools.partial(Reset)", "make()"),
    "partial_on_the_spot": ("", "functools.partial(Reset)()"),
    "an_attribute": ("job = mock.sentinel.job\njob.scope = Reset()", "job.scope"),
    "inherited": ("class Sub(Reset):\n    pass", "Sub()"),
    "closing": ("", "contextlib.closing(Reset())"),
    "generic": ("", "set_attr(cudnn, 'benchmark', False)"),
    "wrapping_another": (
        "@contextlib.contextmanager\ndef outer():\n    with Reset():\n        yield",
        "outer()",
    ),
    "handed_down": ("stack = contextlib.ExitStack()\n(lambda s: s.push(Reset()))(stack)", "stack"),
}
_RESTORING_FINALS = {
    "far_down": ("def a():\n    b()\ndef b():\n    off()", "a()"),
    "lambda": ("undo = lambda: put(False)", "undo()"),
    "partial": ("undo = functools.partial(setattr, cudnn, 'benchmark', False)", "undo()"),
    "list_of_steps": ("steps = [print, off]", "for step in steps:\n    step()"),
    "popped": ("steps = [Reset()]", "steps.pop().close()"),
    "getattr": ("", "getattr(Reset(), 'close')()"),
    "exit_by_hand": ("scope = keep()\nscope.__enter__()", "scope.__exit__(None, None, None)"),
    "stack_closed": ("stack = contextlib.ExitStack()\nstack.push(Reset())", "stack.close()"),
    "mapped": ("", "list(map(put, [False]))"),
    "table": (
        "old = {(cudnn, 'benchmark'): False}",
        "for k, v in old.items():\n    setattr(*k, v)",
    ),
    "exec": ("", "exec('off()')"),
    "property": (
        "class Options:\n    fast = property(None, lambda _, on: put(on))\noptions = Options()",
        "options.fast = False",
    ),
}
_RESTORING_BODIES = {
    "pool": f"def work():\n    {_WRITE}\nwith Reset(), ThreadPoolExecutor(1) as pool:\n"
    "    pool.submit(work).result()",
    "task": f"async def work():\n    {_WRITE}\nasync def main():\n    with Reset():\n"
    "        await asyncio.gather(work())\nasyncio.run(main())",
    "paused_generator": "def held():\n    try:\n        yield\n    finally:\n        off()\n"
    f"steps = held()\nnext(steps)\n{_WRITE}\nsteps.close()",
    "decorator": f"@keep()\ndef work():\n    {_WRITE}\nwork()",
    "deep_stack": f"def down(n):\n    if n:\n        return down(n - 1)\n    {_WRITE}\n"
    "with Reset():\n    down(100)",
    "returned_value": f"def tune():\n    old = cudnn.benchmark\n    {_WRITE}\n    return old\n"
    "put(tune())",
    "returned_closure": f"def tune():\n    old = cudnn.benchmark\n    {_WRITE}\n"
    "    return lambda: put(old)\ntune()()",
    "pushed": f"def tune(old):\n    old.append(cudnn.benchmark)\n    {_WRITE}\n"
    "old = []\ntune(old)\nput(old.pop())",
    "finalizer": f"owner = Reset()\nweakref.finalize(owner, put, cudnn.benchmark)\n{_WRITE}",
    "snapshot": "class Snapshot:\n    def __init__(self):\n        self.old = cudnn.benchmark\n"
    "    def restore(self):\n        cudnn.benchmark = self.old\n"
    "saved = Snapshot()\ntorchguard.set_flags(cudnn_benchmark=True)\nsaved.restore()",
    "kept_negated": f"def tune():\n    was_off = not cudnn.benchmark\n    {_WRITE}\n"
    "    return was_off\nput(not tune())",
    "kept_by_attrgetter": "def tune():\n    old = operator.attrgetter('cudnn.benchmark')"
    f"(torch.backends)\n    {_WRITE}\n    return old\nput(tune())",
    "kept_through_a_holder": "def tune(backend):\n    old = backend.benchmark\n"
    "    backend.benchmark = True\n    return old\nput(tune(cudnn))",
    "kept_by_a_named_getter": "def tune():\n    old = getattr(torch, 'get_default_dtype')()\n"
    "    torch.set_default_dtype(torch.float64)\n    return old\ntorch.set_default_dtype(tune())",
    "kept_by_a_table": "def tune(getters):\n    old = [get() for get in getters]\n"
    "    torch.set_default_dtype(torch.float64)\n    return old\n"
    "torch.set_default_dtype(*tune([torch.get_default_dtype]))",
    "no_source": f"exec('{_WRITE}')\noff()",
}
_HARMLESS_CONTEXTS = {
    "lock": ("lock = threading.Lock()", "lock"),
    "file": ("", "tempfile.TemporaryFile() as file"),
    "chosen": ("", "torch.no_grad() if log else contextlib.nullcontext()"),
    "empty_stack": ("", "contextlib.ExitStack()"),
    "other_switch": ("", "set_attr(cudnn, 'deterministic', True)"),
    "other_patch": ("", "mock.patch.object(log, 'disabled', True)"),
}
_HARMLESS_FINALS = {
    "logging": ("", "log.info('done in %s', len('ab'))"),
    "file": ("file = io.StringIO()", "file.close()"),
    "process_group": (
        "import torch.distributed as dist",
        "if dist.is_initialized():\n    dist.destroy_process_group()",
    ),
    "hooks": (
        "hooks = [torch.nn.ReLU().register_forward_hook(print)]",
        "for hook in hooks:\n    hook.remove()",
    ),
    "training_mode": ("model = torch.nn.ReLU()", "model.train()"),
    "optional": ("writer = None", "if writer:\n    writer.close()"),
}
_MISTAKEN_BODIES = {
    "tested": f"if not cudnn.benchmark:\n    {_MISTAKE}",
    "logged": f"old = cudnn.benchmark\nlog.info('was %s', old)\nprint(old)\n{_MISTAKE}",
    "helper_further_down": f"old = cudnn.benchmark\n{_MISTAKE}\nput(old)",
    "wrapped": "def logged(function):\n    @functools.wraps(function)\n    def wrapper():\n"
    f"        function()\n    return wrapper\n@logged\ndef work():\n    {_MISTAKE}\nwork()",
    "given_context": f"def work(scope):\n    with scope:\n        {_MISTAKE}\n"
    "work(threading.Lock())",
    "given_callback": f"def work(done):\n    try:\n        {_MISTAKE}\n    finally:\n"
    "        done()\nwork(print)",
    "scope_is_over": f"with keep():\n    pass\n{_MISTAKE}",
    "scope_never_entered": f"scope = keep()\n{_MISTAKE}",
    "task": f"async def work():\n    {_MISTAKE}\nasyncio.run(work())",
}


def _expand(write, contexts, finals, bodies):
    indent = functools.partial(textwrap.indent, prefix="    ")
    bodies = bodies | {
        f"with_{n}": f"{a}\nwith {b}:\n    {write}" for n, (a, b) in contexts.items()
    }
    for name, (before, final) in finals.items():
        bodies[f"finally_{name}"] = f"{before}\ntry:\n    {write}\nfinally:\n{indent(final)}"
    return {name: f"{HEADER}{_TOOLS}def run():\n{indent(body)}\n" for name, body in bodies.items()}


def _named(prefix, idioms):
    return {f"{prefix}_{name}": text for name, text in idioms.items()}


ONE_WRITE = {
    **_named("right", _expand(_WRITE, _RESTORING_CONTEXTS, _RESTORING_FINALS, _RESTORING_BODIES)),
    **_named("wrong", _expand(_MISTAKE, _HARMLESS_CONTEXTS, _HARMLESS_FINALS, _MISTAKEN_BODIES)),
}
"""The rows that leave all as it was when their one mistake, if they have one, is blocked."""

_RESTORED_BY_LIVE_OBJECTS = {
    "appended_later": f"undo = []\ntry:\n    {_WRITE}\n    undo.append(off)\nfinally:\n"
    "    for step in undo:\n        step()",
    "bound_later": f"undo = None\ntry:\n    {_WRITE}\n    undo = off\nfinally:\n    undo()",
    "returned_undo": f"def tune():\n    {_WRITE}\n    return off\ntune()()",
    "stack_in_an_object": "job = Reset()\njob.stacks = [contextlib.ExitStack()]\n"
    f"job.stacks[0].callback(off)\n{_WRITE}\njob.stacks[0].close()",
    "entered_by_hand": f"scope = keep()\nscope.__enter__()\n{_WRITE}\n"
    "scope.__exit__(None, None, None)",
    "looped_generator": "class Loader:\n    def __iter__(self):\n        yield\n        off()\n"
    f"for _ in enumerate(Loader()):\n    {_WRITE}",
    "computed_method": f"how = 'ose'\ntry:\n    {_WRITE}\nfinally:\n"
    "    getattr(Reset(), f'cl{how}')()",
    "local_alias": f"try:\n    {_WRITE}\nfinally:\n    backends = torch.backends\n"
    "    backends.cudnn.benchmark = False",
    "local_import": f"try:\n    {_WRITE}\nfinally:\n    import torch.backends.cudnn as c\n"
    "    c.benchmark = False",
    "api": f"old = {{'cudnn_benchmark': False}}\ntry:\n    {_WRITE}\nfinally:\n"
    "    torchguard.set_flags(**old)",
    "saved_through_an_alias": "class Job:\n    def save(self):\n        b = torch.backends.cudnn\n"
    f"        self.old = b.benchmark\n    def tune(self):\n        {_WRITE}\n"
    "job = Job()\njob.save()\njob.tune()\nput(job.old)",
    "deep_await": f"async def work():\n    {_WRITE}\nasync def down(n):\n    if n:\n"
    "        return await down(n - 1)\n    with Reset():\n        await asyncio.gather(work())\n"
    "asyncio.run(down(10))",
}
_MISTAKES_AMONG_LIVE_OBJECTS = {
    "same_attribute_elsewhere": "class Timer:\n    def __enter__(self):\n        pass\n"
    "    def __exit__(self, *error):\n        self.benchmark = False\n"
    f"with Timer():\n    {_MISTAKE}",
    "named_in_a_message": f"try:\n    {_MISTAKE}\nfinally:\n    print('benchmark', cudnn.version)",
    "option_of_the_same_name": "class Job:\n    def __init__(self, args):\n"
    "        self.a, self.b = args.benchmark, getattr(args, 'benchmark')\n"
    f"    def fit(self):\n        {_MISTAKE}\nJob(mock.Mock()).fit()",
    "variable_called_callback": f"callback = print\ndef work():\n    {_MISTAKE}\n"
    "work()\ncallback(off)",
    "in_a_loop": f"def batches():\n    yield\nfor _ in batches():\n    {_MISTAKE}",
    "unstarted_generator": f"def held():\n    yield\n    off()\nsteps = held()\n{_MISTAKE}",
    "read_afterwards": f"def tune():\n    {_MISTAKE}\n    return cudnn.benchmark\ntune()",
}
RUN_TIME_ONLY = {
    **_named("live_right", _expand(_WRITE, {}, {}, _RESTORED_BY_LIVE_OBJECTS)),
    **_named("live_wrong", _expand(_MISTAKE, {}, {}, _MISTAKES_AMONG_LIVE_OBJECTS)),
}
"""More rows like those of ONE_WRITE, about where the guard looks among live objects."""

IDIOMS = {name: HEADER + textwrap.dedent(body).lstrip("\n") for name, body in _BODIES.items()}
IDIOMS |= ONE_WRITE

ONLY_THE_GUARD_KNOWS = {
    "wrong_given_context": "that the parameter holds a lock",
    "wrong_given_callback": "that the parameter holds `print`",
}
"""Mistakes that take live values to prove. Statically they are reported only under `strict`."""


def marked_lines(source, mark):
    return {n for n, line in enumerate(source.splitlines(), 1) if line.endswith(f"# {mark}")}
