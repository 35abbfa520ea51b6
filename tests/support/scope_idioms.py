"""One table of scope idioms, which the plugin and the guard must judge alike.

Each is the body of a module in a package, after HEADER. Calling its `run()` performs the writes,
starting from torch's defaults. A line ending in `# unscoped` is the only kind that is reported.
"""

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
            cudnn.benchmark = True  # unscoped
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
                cudnn.benchmark = True  # unscoped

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

IDIOMS = {name: HEADER + textwrap.dedent(body).lstrip("\n") for name, body in _BODIES.items()}


def unscoped_lines(source):
    return {n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# unscoped")}
