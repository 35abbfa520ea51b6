"""Freezing, misspelt names, `flags()` contexts and the two TF32 interfaces."""

from tests.support.installed_torch import needs_fp32_precision
from tests.support.programs import WARN, enforced, library


def test_torchs_error_names_the_import_that_froze_the_flags(forked):
    main = enforced("""
        import base
        torch.backends.cuda.matmul.allow_tf32 = False
        with torch.backends.__allow_nonbracketed_mutation():
            cudnn.benchmark = False
        try:
            cudnn.benchmark = False  # blocked: frozen-flag
        except RuntimeError as error:
            assert type(error) is RuntimeError
            print(*error.__notes__)
    """)
    files = {"base.py": "import os\nimport torch.testing._internal.common_utils"}
    outcome = forked(main, files, WARN).check()
    assert "base.py:2: flags are frozen here, by importing torch.testing" in outcome.stdout
    assert "torchguard.flags(cudnn_benchmark=False)" in outcome.stdout
    assert outcome.findings[0].related[0].line == 2


def test_a_freeze_from_before_the_guard(forked):
    main = "import torch; torch.backends.disable_global_flags()\n"
    outcome = forked(main + enforced("cudnn.benchmark = True  # blocked: frozen-flag"))
    assert "frozen before the guard started" in outcome.check(status=1).stderr


def test_flags_without_enabled(forked):
    main = "from torch.backends.cudnn import flags as early\n" + enforced("""
        with suppress(Violation), cudnn.flags(benchmark=True):  # blocked: flags-disables-backend
            raise AssertionError
        with suppress(Violation), early(**{"benchmark": True}):  # blocked: flags-disables-backend
            raise AssertionError
        with suppress(Violation), torch.backends.mkldnn.flags():  # blocked: flags-disables-backend
            raise AssertionError
        assert cudnn.enabled and not cudnn.benchmark

        with cudnn.flags(False), early(enabled=None), cudnn.flags(**{"enabled": True}):
            pass
        with torch.backends.nnpack.flags(), getattr(torch.backends, "flags", suppress)():
            pass
    """)
    forked(main).check()


def test_a_decorator_is_reported_where_it_stands(forked):
    main = enforced("""
        @cudnn.flags(benchmark=True)  # warned: flags-disables-backend
        def step():
            assert not cudnn.enabled

        step()
        step()
    """)
    assert forked(main, env=WARN).check().findings[0].occurrence.count == 1


def test_a_misspelt_name_is_blocked_at_its_own_line(forked):
    utils = library("""
        def seed_everything(seed):
            torch.manual_seed(seed)
            cudnn.determinstic = True  # blocked: unknown-flag
    """)
    main = enforced("""
        import utils

        with suppress(Violation):
            utils.seed_everything(1)
        with suppress(Violation):
            torch.backends.cuda.allow_tf32 = True  # blocked: unknown-flag
        with suppress(Violation):
            torch.manual_seed = 3  # blocked: unknown-flag
        with suppress(Violation):
            torch.cuda.manual_seed_all = 3  # blocked: unknown-flag
        assert callable(torch.manual_seed) and not hasattr(cudnn, "determinstic")
    """)
    fixes = [finding.fix for finding in forked(main, {"utils.py": utils}).check().findings]
    assert 'Did you mean "torch.backends.cudnn.deterministic = True"?' in fixes


def test_other_assignments_to_torchs_modules_pass(forked):
    main = enforced("""
        import pickle, types
        from unittest import mock

        with mock.patch("torch.manual_seed"), mock.patch.object(torch, "seed", None):
            pass
        torch.manual_seed = lambda seed: None
        torch.backends.mudnn = types.SimpleNamespace()
        torch.backends.mudnn.allow_tf32 = True
        torch.my_extension = 3
        cudnn._private = cudnn.benchmark_limit = 10
        assert pickle.loads(pickle.dumps(torch)) is torch
    """)
    forked(main).check()


def test_flags_that_resets_what_it_was_not_given(forked):
    main = enforced("""
        @cudnn.flags(enabled=True, allow_tf32=False)  # warned: flags-resets-others
        def exact():
            pass

        with cudnn.flags(enabled=True, allow_tf32=False):
            with cudnn.flags(enabled=True, benchmark=True):  # warned: flags-resets-others
                pass
            with cudnn.flags(enabled=True, allow_tf32=None), cudnn.flags(enabled=False):
                pass
        torchguard.set_flags(cudnn_deterministic=True)
        exact()
    """)
    messages = [finding.message for finding in forked(main).check().findings]
    assert any("resets deterministic inside" in message for message in messages)


@needs_fp32_precision
def test_the_two_tf32_interfaces_are_reported_at_the_later_use(forked):
    main = enforced("""
        matmul = torch.backends.cuda.matmul
        with torchguard.allow("unscoped-flag"):
            torch.set_float32_matmul_precision("high")
            matmul.fp32_precision = "tf32"
            cudnn.conv.fp32_precision = "ieee"
            assert matmul.allow_tf32
            matmul.fp32_precision = "ieee"  # warned: tf32-api-mix
        with suppress(RuntimeError):
            cudnn.allow_tf32  # warned: tf32-api-mix
        with suppress(RuntimeError):
            matmul.allow_tf32  # warned: tf32-api-mix
        with suppress(RuntimeError), cudnn.flags(enabled=True):  # warned: tf32-api-mix
            pass
    """)
    forked(main).check()
