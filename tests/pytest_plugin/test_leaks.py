"""Who is blamed for what. Each suite runs in order, so a later test can check the restore."""


def passed(outcome, status):
    outcome.check(status)
    last = outcome.stdout.splitlines()[-1]
    assert " passed" in last and "failed" not in last and "error" not in last
    return {finding.message.partition(" left ")[0]: finding for finding in outcome.findings}


def test_a_tests_leak_is_named_at_the_writing_line_and_restored(suite):
    files = {
        "lib.py": """
            import torch
            def go_fast():
                torch.set_float32_matmul_precision("medium")  # warned: leaked-flag
            def seed_everything(seed):
                torch.manual_seed(seed)
                torch.backends.cudnn.deterministic = True
        """,
        "lazy.py": "import torch\ntorch.set_default_device('meta')  # warned: leaked-flag\n",
        "test_a.py": """
            import pytest, torch, torchguard, lib
            from torch.backends import cudnn
            @pytest.fixture(autouse=True)
            def starts_clean():
                assert torch.get_float32_matmul_precision() == "highest" and cudnn.allow_tf32
                assert not (cudnn.benchmark or cudnn.deterministic or torch.is_anomaly_enabled())
                assert (torch.empty(1).dtype, torch.empty(1).device.type) == (torch.float32, "cpu")
                assert torch.backends.cuda.flash_sdp_enabled()
            def test_bare(monkeypatch):
                torch.set_default_dtype(torch.float64)  # warned: leaked-flag
                try:
                    torch.set_default_dtype(torch.float16)
                finally:
                    torch.set_default_dtype(torch.float64)
            def test_library():
                lib.go_fast()
            def test_helper():
                lib.seed_everything(1)  # warned: leaked-flag
            def test_import():
                import lazy
            def test_api():
                torchguard.set_flags(cudnn_benchmark=True)  # warned: leaked-flag
            def test_precision():
                write = cudnn, "allow_tf32", False
                if hasattr(cudnn, "conv"):
                    write = cudnn.conv, "fp32_precision", "ieee"
                setattr(*write)  # warned: leaked-flag
            @pytest.mark.filterwarnings("error")
            def test_unseen():  # warned: leaked-flag
                global kept
                kept = torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH)
                kept.__enter__()
            def test_no_pin_is_left():
                from torchguard.torch_state.choices import CHOICES
                assert not CHOICES.pinned
        """,
    }
    found = passed(suite(files), 1)
    names = ("bare", "library", "helper", "import", "api", "precision", "unseen")
    assert {name: finding.occurrence.test for name, finding in found.items()} == {
        f"Test test_a.py::test_{name}": f"test_a.py::test_{name}" for name in names
    }


def test_what_is_put_back_and_seeding_are_no_findings(suite):
    files = {
        "test_a.py": """
            import pytest, torch, torchguard
            from torch.backends import cuda, cudnn
            torch.manual_seed(0)
            @pytest.fixture
            def resets():
                yield
                torch.set_default_dtype(torch.float32)
            def test_fixture_cleans_up(resets):
                torch.set_default_dtype(torch.float64)
            def test_monkeypatch(monkeypatch):
                monkeypatch.setattr(cudnn, "benchmark", True)
                monkeypatch.setattr(cudnn, "allow_tf32", False)
            def test_by_hand():
                cuda.matmul.allow_tf32 = True
                cuda.matmul.allow_tf32 = False
                torch.set_float32_matmul_precision("medium")
                torch.set_float32_matmul_precision("highest")
            def test_contexts():
                with cudnn.flags(enabled=True), torchguard.flags(default_device="meta"):
                    cudnn.benchmark = True
            @pytest.mark.parametrize("n", range(3))
            def test_seeds(n):
                torchguard.seed(1)
                torch.manual_seed(0)
                torch.rand(1)
        """
    }
    outcome = suite(files)
    assert not passed(outcome, 0)
    assert "torchguard: no leaks" in outcome.stdout


def test_a_fixture_holds_a_change_for_its_scope_and_no_longer(suite):
    files = {
        "conftest.py": """
            import pytest, torch
            @pytest.fixture(scope="session")
            def whole_run():
                torch.backends.mkldnn.enabled = False
                yield
                torch.backends.mkldnn.enabled = True
        """,
        "test_a.py": """
            import pytest, torch
            from torch.backends import cudnn
            @pytest.fixture(scope="module")
            def patch():
                with pytest.MonkeyPatch.context() as patch:
                    yield patch
            @pytest.fixture(scope="module")
            def held(patch):
                patch.setattr(cudnn, "benchmark", True)
            @pytest.fixture(scope="module")
            def forgetful():
                cudnn.deterministic = True  # warned: leaked-flag
            @pytest.fixture
            def small():
                cudnn.enabled = False  # warned: leaked-flag
            @pytest.fixture(scope="module", params=[torch.float64, torch.float16])
            def dtype(request):
                torch.set_default_dtype(request.param)
                yield request.param
                torch.set_default_dtype(torch.float32)
            def test_first(held, forgetful, whole_run, small):
                cudnn.benchmark = False  # warned: leaked-flag
            def test_dtype(dtype):
                assert torch.get_default_dtype() == dtype
            def test_last():
                assert cudnn.benchmark and cudnn.deterministic and cudnn.enabled
                torch.set_default_dtype(torch.bfloat16)  # warned: leaked-flag
        """,
        "test_b.py": """
            import torch
            def test_next_module():
                assert not (torch.backends.cudnn.benchmark or torch.backends.cudnn.deterministic)
                assert torch.get_default_dtype() == torch.float32
                assert not torch.backends.mkldnn.enabled
        """,
    }
    assert passed(suite(files), 1).keys() == {
        "Fixture forgetful (module scope)",
        "Fixture small (function scope)",
        "Test test_a.py::test_first",
        "Test test_a.py::test_last",
    }


def test_unittest_classes(suite):
    files = {
        "test_a.py": """
            import unittest, torch
            from torch.backends import cudnn
            def setUpModule():
                cudnn.enabled = False  # warned: leaked-flag
            class Tidy(unittest.TestCase):
                @classmethod
                def setUpClass(cls):
                    cudnn.benchmark = True
                    cls.addClassCleanup(setattr, cudnn, "benchmark", False)
                def setUp(self):
                    torch.set_default_dtype(torch.float64)
                def tearDown(self):
                    torch.set_default_dtype(torch.float32)
                def test_1(self): assert cudnn.benchmark
                def test_2(self): assert cudnn.benchmark
            class Untidy(unittest.TestCase):
                @classmethod
                def setUpClass(cls):
                    cudnn.deterministic = True  # warned: leaked-flag
                def setUp(self):
                    cudnn.allow_tf32 = False  # warned: leaked-flag
                def test_1(self): assert cudnn.deterministic
            def test_after():
                assert cudnn.allow_tf32 and not (cudnn.deterministic or cudnn.enabled)
        """
    }
    assert passed(suite(files), 1).keys() == {
        "setUpModule of test_a.py",
        "setUpClass of test_a.py::Untidy",
        "Test test_a.py::Untidy::test_1",
    }


def test_collection_is_restored_to_the_baseline(suite):
    files = {
        "pyproject.toml": """
            [tool.torchguard]
            owners = ["boss"]
            flags = { mkldnn_enabled = false }
        """,
        "conftest.py": """
            import torchguard.enforce
            import torch
            torch.backends.cudnn.benchmark = True
            def pytest_runtest_setup():
                torch.backends.cudnn.enabled = False
        """,
        "boss.py": """
            import torch
            def choose():
                torch.set_float32_matmul_precision("high")
        """,
        "test_a.py": """
            import torch, torchguard, boss
            torch.set_default_dtype(torch.float64)  # warned: leaked-flag
            torchguard.set_flags(mkldnn_deterministic=True)
            boss.choose()
            torch.backends.cudnn.allow_tf32 = False  # warned: leaked-flag
        """,
        "test_b.py": """
            import pytest, torch
            from torch.backends import cudnn, mkldnn
            @pytest.mark.parametrize("n", range(2))
            def test_baseline(n):
                assert torch.get_default_dtype() == torch.float32 and cudnn.allow_tf32
                assert cudnn.benchmark and mkldnn.deterministic
                assert not (cudnn.enabled or mkldnn.enabled)
                assert torch.get_float32_matmul_precision() == "high"
        """,
    }
    assert passed(suite(files), 1).keys() == {"Collecting test_a.py"}


def test_it_starts_before_conftests_load(suite):
    files = {
        "conftest.py": "import lib\n",
        "lib.py": "import torch\ntorch.set_default_device('meta')  # warned: import-side-effect\n",
        "test_a.py": "import torch\ndef test_a():\n    assert torch.empty(1).is_meta\n",
    }
    passed(suite(files), 0)


def test_a_package_or_a_framework_that_a_test_calls_leaks_too(suite):
    files = {
        "site-packages/monai/utils/misc.py": """
            import torch
            def set_determinism():
                torch.backends.cudnn.deterministic = True  # warned: leaked-flag
            def other():
                torch.backends.cudnn.benchmark = True
        """,
        "test_a.py": """
            from monai.utils import misc
            def test_a():
                misc.set_determinism()
                misc.other()  # torchguard: ignore[leaked-flag]
        """,
    }
    assert "test_a.py:3: your code calls it from here" in suite(files).check(1).stdout


def test_a_packages_import_stays_and_only_warns(suite):
    files = {
        "site-packages/wide.py": """
            import torch
            torch.set_default_dtype(torch.float64)  # warned: import-side-effect
        """,
        "test_a.py": """
            import pytest, torch
            @pytest.mark.parametrize("n", range(2))
            def test_lazy(n):
                import wide
                assert torch.get_default_dtype() == torch.float64
        """,
    }
    outcome = suite(files)
    passed(outcome, 0)
    assert "no leaks; 1 other finding" in outcome.stdout


def test_what_torch_sets_on_import_is_no_leak(suite):
    files = {
        "test_a.py": """
            import os, torch
            source = "import torch; torch.set_default_dtype(torch.float64)"
            source += "; torch.backends.cudnn.benchmark = True"
            exec(compile(source, os.path.join(torch.__path__[0], "harness.py"), "exec"), {})
            def test_stays():
                assert torch.backends.cudnn.benchmark and torch.empty(1).dtype == torch.float64
        """
    }
    assert not passed(suite(files), 0)


def test_a_failure_on_frozen_flags_names_the_import(suite):
    files = {
        "harness.py": "import torch.testing._internal.common_utils\n",
        "test_a.py": """
            import torch
            def test_victim():
                torch.backends.cudnn.benchmark = True  # blocked: frozen-flag
            def test_leak():
                torch.backends.cudnn.set_flags(_enabled=False)  # warned: leaked-flag
            def test_restored_though_frozen():
                assert torch.backends.cudnn.enabled
        """,
        "test_z.py": "import os\nimport harness\n",
    }
    output = suite(files).check(1).stdout
    assert "1 failed, 2 passed" in output
    assert (
        "harness.py:1: flags are frozen here, by importing torch.testing._internal.common_utils,"
        " reached from test_z.py:2"
    ) in output.partition("= torchguard =")[0]


def test_deliberate_exceptions(suite):
    files = {
        "pyproject.toml": '[tool.torchguard]\nper-file-ignores = {"test_b.py" = ["leaked-flag"]}',
        "test_a.py": """
            import pytest, torch, torchguard
            from torch.backends import cudnn
            @pytest.mark.torchguard_allow
            def test_restored():
                cudnn.benchmark = True
            @pytest.mark.torchguard_allow(keep=True)
            def test_kept():
                cudnn.deterministic = True
            @pytest.mark.torchguard_allow("unknown-flag")
            def test_other_rule():
                cudnn.benchmrk = True
                torch.set_default_dtype(torch.float64)  # warned: leaked-flag
            def test_comment():
                cudnn.enabled = False  # torchguard: ignore[leaked-flag]
            def test_allow():
                with torchguard.allow("leaked-flag"):
                    cudnn.allow_tf32 = False
            def test_after():
                assert cudnn.deterministic
                assert not (cudnn.benchmark or cudnn.enabled or cudnn.allow_tf32)
        """,
        "test_b.py": "import torch\ndef test_b():\n    torch.set_default_dtype(torch.float16)\n",
    }
    passed(suite(files, "--strict-markers"), 1)


def test_a_modules_marker_covers_its_import_and_fixtures(suite):
    test = """
        import pytest, torch
        pytestmark = pytest.mark.torchguard_allow
        torch.backends.cudnn.benchmark = True
        def setup_module():
            torch.backends.cudnn.enabled = False
        def test_a():
            assert not torch.backends.cudnn.benchmark
    """
    assert not passed(suite({"test_a.py": test}), 0)


def test_under_strict_a_packages_import_is_a_leak(suite):
    files = {
        "pyproject.toml": "[tool.torchguard]\nstrict = true",
        "site-packages/wide.py": """
            import torch
            torch.set_default_dtype(torch.float64)  # warned: leaked-flag
        """,
        "test_a.py": "def test_lazy():\n    import wide\n",
    }
    passed(suite(files), 1)


def test_doctests_and_failures_are_restored_too(suite):
    test = '''
        """
        >>> torch.backends.cudnn.enabled = False
        """
        import pytest, torch
        @pytest.fixture(scope="class")
        def broken():
            torch.backends.cudnn.benchmark = True
            raise OSError
        class TestBroken:
            def test_a(self, broken): pass
        def test_fails():
            torch.set_default_dtype(torch.float64)
            assert False
        def test_clean():
            assert torch.backends.cudnn.enabled and not torch.backends.cudnn.benchmark
            assert torch.get_default_dtype() == torch.float32
    '''
    output = suite({"test_a.py": test}, "--doctest-modules").stdout
    assert "3 leaks" in output and "1 failed, 2 passed, 1 error" in output
