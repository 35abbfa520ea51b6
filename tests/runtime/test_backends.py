"""`frozen-flag` and `flags-disables-backend`."""

from tests.runtime.programs import WARN, enforced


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
        with torch.backends.nnpack.flags(), torch.backends.flags():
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
