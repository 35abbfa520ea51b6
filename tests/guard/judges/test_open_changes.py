"""Trust that proves misplaced, and changes that no hook sees."""

import pytest

from tests.support.installed_torch import needs_fp32_precision
from tests.support.programs import INSTALLED, enforced, library


def test_a_scope_that_does_not_restore_is_a_leak(forked):
    main = enforced("""
        import contextlib
        from unittest import mock

        @contextlib.contextmanager
        def double():
            torch.set_default_dtype(torch.float64)  # warned: leaked-flag
            yield
            torch.set_default_dtype(torch.float32)

        def wrong_constant():
            try:
                cudnn.allow_tf32 = True
            finally:
                cudnn.allow_tf32 = False  # warned: leaked-flag

        with suppress(KeyError), double():
            raise KeyError
        wrong_constant()
        with suppress(AttributeError):
            with mock.patch.object(cudnn, "benchmark", True):  # warned: leaked-flag
                pass
    """)
    forked(main).check()


def test_scopes_that_are_nested_still_open_or_overruled_are_none(forked):
    main = enforced("""
        import contextlib, multiprocessing, threading

        @contextlib.contextmanager
        def tuned(value, name="benchmark"):
            before = getattr(cudnn, name)
            setattr(cudnn, name, value)
            try:
                yield
            finally:
                setattr(cudnn, name, before)

        with tuned(True), tuned(False), tuned(True):
            child = multiprocessing.get_context("fork").Process(target=print)
            child.start()
            child.join()

        kept = tuned(False, "allow_tf32")
        kept.__enter__()
        torchguard.set_flags(cudnn_allow_tf32=False)

        def serve():
            with tuned(True, "deterministic"):
                ready.set()
                threading.Event().wait()

        ready = threading.Event()
        threading.Thread(target=serve, daemon=True).start()
        ready.wait()
    """)
    forked(main).check()


def test_unseen_changes_are_recorded_at_the_next_event_or_at_exit(forked):
    main = "import torch; early = [torch._C._set_cudnn_benchmark]\n"
    main += "torch.set_default_device('meta')\n"
    main += enforced("""
        from torch.nn.attention import SDPBackend, sdpa_kernel

        early[0](True)
        with sdpa_kernel(SDPBackend.MATH), cudnn.flags(enabled=False):
            torch.manual_seed(1)
        early[0](True)
        torch.manual_seed(2)
        with torchguard.seeded(3), torchguard.flags(cuda_matmul_allow_tf32=True):
            torch.manual_seed(4)
        torch.default_generator.manual_seed(5)
    """)
    outcome = forked(main).check()
    unknown = [
        e for e in outcome.events("change") + outcome.events("seed") if e["right"] == "unknown"
    ]
    assert [(e.get("switch"), e.get("new", e.get("seed"))) for e in unknown] == [
        ("default_device", "meta"),
        ("cudnn_benchmark", True),
        (None, 5),
    ]


FRAMEWORK = library("""
    def enable_tf32(on):
        torch.backends.fp32_precision = "tf32" if on else "ieee"{}
""")


@needs_fp32_precision
@pytest.mark.parametrize(
    ("choice", "mark", "status"),
    [
        ("", "", 0),
        ("torchguard.set_flags(float32_matmul_precision='high')", "", 0),
        ("import setup", "  # warned: unscoped-flag", 0),
        ("torchguard.set_flags(fp32_precision='ieee')", "  # blocked: unscoped-flag", 1),
    ],
)
def test_a_default_owner_is_reported_only_for_replacing_a_choice(forked, choice, mark, status):
    files = {
        "site-packages/transformers/utils/import_utils.py": FRAMEWORK.format(mark),
        "setup.py": library("torch.backends.fp32_precision = 'ieee'"),
        "pyproject.toml": "[tool.torchguard]\nowners = ['setup']",
    }
    call = "\nfrom transformers.utils.import_utils import enable_tf32\nenable_tf32(True)"
    forked(INSTALLED + enforced(choice + call), files).check(status)
