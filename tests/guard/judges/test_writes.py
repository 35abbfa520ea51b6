"""Who may write a switch."""

import pytest

from tests.support.programs import INSTALLED, WARN, enforced, library, settings

TUNE = library("""
    def tune():
        cudnn.benchmark = True{}
""")


@pytest.mark.parametrize(
    "write",
    [
        "cudnn.benchmark = True",
        "setattr(cudnn, 'deterministic', True)",
        "cudnn.set_flags(_enabled=False, _benchmark=True)",
        "torch._C._set_cudnn_enabled(False)",
        "torch.use_deterministic_algorithms(mode=True, warn_only=True)",
        "torch.set_deterministic_debug_mode('error')",
        "torch.set_default_tensor_type('torch.DoubleTensor')",
        "torch.set_default_device(device=torch.device('meta'))",
        "torch.autograd.set_detect_anomaly(True)",
        "torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = (False, False)",
        "torch.backends.mha.set_fastpath_enabled(0)",
        "early_alias(torch.float64)",
    ],
)
def test_a_bare_write_is_blocked_before_anything_changes(forked, write):
    main = "from torch import set_default_dtype as early_alias\n" + enforced(f"""
        import sys
        from torchguard.model.pytorch.catalogue import SWITCHES
        from torchguard.torch_state.access import read

        before = list(map(read, SWITCHES.values()))
        with suppress(Violation):
            {write}  # blocked: unscoped-flag
        assert list(map(read, SWITCHES.values())) == before
        assert "torch._dynamo" not in sys.modules
    """)
    forked(main).check()


def test_harmless_writes_and_torchs_own_errors_pass(forked):
    main = enforced("""
        import pytest, types

        cudnn.benchmark = False
        torch.set_default_dtype(torch.float32)
        torch.set_default_device(None)
        torch.backends.cuda.preferred_blas_library()
        torch.set_num_threads(1)
        types.SimpleNamespace().benchmark = True
        with pytest.raises(RuntimeError, match="expects a bool"):
            cudnn.benchmark = "yes"
        with pytest.raises(TypeError):
            torch.set_default_dtype(torch.int64)
        with pytest.raises(TypeError):
            torch.use_deterministic_algorithms()
    """)
    forked(main).check()


def test_the_error_gives_the_line_to_write(fresh):
    outcome = fresh(enforced("torch.set_default_dtype(torch.float64)  # blocked: unscoped-flag"))
    outcome.check(status=1)
    assert "torchguard.Violation: main.py:6: " in outcome.stderr
    assert "torchguard.set_flags(default_dtype=torch.float64)" in outcome.stderr
    assert outcome.findings[0].source.startswith("torch.set_default_dtype(torch.float64)")


def test_warn_mode_lets_it_happen_and_says_so_once(forked):
    main = enforced("""
        for _ in range(3):
            cudnn.benchmark = True  # warned: unscoped-flag
            assert cudnn.benchmark
            torchguard.set_flags(cudnn_benchmark=False)
    """)
    outcome = forked(main, settings('mode = "warn"')).check()
    assert outcome.stderr.count("[unscoped-flag]") == 1
    assert outcome.findings[0].occurrence.count == 3


def test_off_mode_hooks_nothing_but_keeps_the_configured_flags(forked):
    main = enforced("""
        assert cudnn.deterministic and type(torch._C._set_cudnn_enabled) is type(len)
        cudnn.benchmark = True
    """)
    files = settings("flags = { cudnn_deterministic = true }")
    outcome = forked(main, files, {"TORCHGUARD_MODE": "off"}).check_unguarded()
    assert not (outcome.root / ".torchguard").exists()


@pytest.mark.parametrize(
    "setting",
    [
        'owners = ["app.setup"]',
        'owners = ["app.*"]',
        'owners = ["app.setup:tune"]',
        'ignore = ["unscoped-flag"]',
        'select = ["partial-seed"]',
        'exclude = ["app/"]',
        'per-file-ignores = { "app/*" = ["unscoped-flag"] }',
    ],
)
def test_a_setting_lets_a_write_through(forked, setting):
    main = enforced("from app.setup import tune\ntune()\nassert cudnn.benchmark")
    forked(main, {"app/setup.py": TUNE.format(""), **settings(setting)}).check()


def test_another_owner_does_not(forked):
    files = {"app/setup.py": TUNE.format("  # blocked: unscoped-flag")}
    files |= settings('owners = ["app.setup:other", "app"]')
    forked(enforced("from app.setup import tune\ntune()"), files).check(status=1)


def test_the_main_module_can_be_listed(forked):
    forked(enforced("cudnn.benchmark = True"), settings('owners = ["main"]')).check()


def test_inline_ignores_and_allow(forked):
    main = enforced("""
        cudnn.benchmark = True  # torchguard: ignore[unscoped-flag]
        torch.set_default_dtype(
            torch.float64,
        )  # torchguard: ignore[partial-seed, unscoped-flag]
        with torchguard.allow("unscoped-flag"):
            cudnn.deterministic = True  # warned: conflicting-flags
        with suppress(Violation), torchguard.allow("partial-seed"):
            cudnn.enabled = False  # torchguard: ignore[partial-seed]  # blocked: unscoped-flag
        with suppress(Violation):
            cudnn.enabled = not "# torchguard: ignore[unscoped-flag]"  # blocked: unscoped-flag
    """)
    [allowed] = forked(main).check().events("allowed")
    assert (allowed["rule"], allowed["line"]) == ("unscoped-flag", 11)


def test_imports(forked):
    files = {
        "direct.py": library("cudnn.allow_tf32 = False  # warned: import-side-effect"),
        "indirect.py": library("""
            def set_up():
                cudnn.deterministic = True  # warned: import-side-effect
            set_up()
        """),
        "tidy.py": library("""
            with cudnn.flags(enabled=False):
                pass
        """),
        "conftest.py": library("torch.set_default_dtype(torch.float64)\ntorch.manual_seed(0)"),
    }
    forked(enforced("import direct, indirect, tidy, conftest"), files, WARN).check()


HELPER = library("""
    def seed_everything(seed=0):
        number = int(seed) + 1
        torch.manual_seed(number)
        cudnn.deterministic = True

    def set_up(options):
        seed_everything(options["seed"])
        cudnn.benchmark = True

    def no_helper(seed):
        torch.Generator().manual_seed(seed)
        cudnn.enabled = False  # blocked: unscoped-flag
""")


def test_a_seeding_helper_acts_for_its_caller(forked):
    main = enforced("""
        import utils

        class Model:
            def __init__(self):
                utils.seed_everything(1)  # blocked: unscoped-flag

        with suppress(Violation):
            Model()
        with suppress(Violation):
            utils.no_helper(1)
        utils.set_up({"seed": 2})  # warned: conflicting-flags
        assert cudnn.deterministic and cudnn.benchmark
    """)
    outcome = forked(main, {"utils.py": HELPER}).check()
    [related] = next(f.related for f in outcome.findings if f.path.endswith("main.py"))
    assert related.path.endswith("utils.py")


def test_installed_code_is_warned_about_with_what_the_user_can_do(forked):
    files = {"site-packages/speedy.py": TUNE.format("  # warned: unscoped-flag")}
    [finding] = forked(INSTALLED + enforced("import speedy\nspeedy.tune()"), files).check().findings
    assert "speedy, called from main.py:8" in finding.message
    assert '"speedy:tune"' in finding.fix


def test_installed_code_is_blocked_under_strict(forked):
    files = {"site-packages/speedy.py": TUNE.format("  # blocked: unscoped-flag")}
    main = INSTALLED + enforced("import speedy\nspeedy.tune()")
    forked(main, files | settings("strict = true")).check(status=1)


def test_a_pin_holds_through_another_view_but_allows_a_scope(forked):
    speedy = library("""
        def fast():
            torch.set_float32_matmul_precision("high")  # blocked: unscoped-flag

        def briefly():
            torch.set_float32_matmul_precision("high")
            try:
                pass
            finally:
                torch.set_float32_matmul_precision("highest")
    """)
    main = INSTALLED + enforced("import speedy\nspeedy.briefly()\nspeedy.fast()")
    files = settings("flags = { cuda_matmul_allow_tf32 = false }")
    forked(main, {"site-packages/speedy.py": speedy, **files}).check(status=1)


@pytest.mark.parametrize("fails", [False, True])
def test_the_warning_about_installed_code_lapses_once_it_is_undone(forked, fails):
    loader = library(f"""
        def use(dtype):
            torch.set_default_dtype(dtype){"  # warned: unscoped-flag" * fails}

        def load(fail):
            use(torch.float16)
            if fail:
                raise OSError
            torch.set_default_dtype(torch.float32)
    """)
    main = INSTALLED + enforced(f"""
        import loader
        for _ in range(100):
            loader.load(False)
        with suppress(OSError):
            loader.load({fails})
    """)
    forked(main, {"site-packages/loader.py": loader}).check()


def test_a_users_scope_does_not_count_as_undoing_installed_code(forked):
    main = INSTALLED + enforced("""
        import speedy

        def evaluate():
            try:
                cudnn.benchmark = False
            finally:
                cudnn.benchmark = True

        speedy.tune()
        evaluate()
    """)
    forked(main, {"site-packages/speedy.py": TUNE.format("  # warned: unscoped-flag")}).check()


def test_the_entry_points_own_package_is_never_installed_code(fresh):
    files = {
        "site-packages/app/__main__.py": enforced("from app.setup import tune\ntune()"),
        "site-packages/app/setup.py": TUNE.format("  # blocked: unscoped-flag"),
    }
    env = {"PYTHONPATH": "site-packages"}
    fresh("", files, env, command=("python", "-m", "app")).check(status=1)


def test_helpers_that_delegate_or_are_decorated(forked):
    utils = library("""
        def logged(function):
            def wrapper(*args):
                return function(*args)
            return wrapper

        def make_exact():
            cudnn.allow_tf32 = False

        def gpus(n):
            torch.cuda.manual_seed_all(n)

        @logged
        @torch.no_grad()
        def prepare(*seeds):
            from .base import fix_randomness
            for n in seeds:
                gpus(n)
                fix_randomness(n)
            make_exact()
    """)
    main = enforced("""
        from pkg.utils import prepare

        class Model:
            def __init__(self):
                prepare(1)  # blocked: unscoped-flag

        with suppress(Violation):
            Model()
        prepare(1)
        assert not cudnn.allow_tf32
    """)
    base = library("def fix_randomness(n):\n    torch.manual_seed(n)")
    forked(main, {"pkg/utils.py": utils, "pkg/base.py": base}).check()


def test_flags_as_a_decorator_is_named_whoever_calls_the_function(forked):
    main = enforced("""
        import asyncio
        from concurrent.futures import ThreadPoolExecutor

        @torchguard.flags(cudnn_benchmark=True)
        async def serve():
            pass

        @torchguard.flags(cudnn_deterministic=True)
        def work():
            pass

        asyncio.run(serve())
        with ThreadPoolExecutor(1) as pool:
            pool.submit(work).result()
    """)
    changes = forked(main).check().events("change")
    lines = {main.splitlines()[change["line"] - 1].partition("(")[0] for change in changes}
    assert lines == {"@torchguard.flags"}
