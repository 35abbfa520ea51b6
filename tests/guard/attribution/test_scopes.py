import pytest

from tests.support.programs import INSTALLED, WARN, enforced, library
from tests.support.scope_idioms import IDIOMS, ONE_WRITE, RUN_TIME_ONLY, marked_lines

RUN = "import torchguard.enforce\nfrom pkg import idiom\nidiom.run()\n"


@pytest.mark.parametrize("name", [name for name in IDIOMS if name not in ONE_WRITE])
def test_shared_idiom(forked, name):
    outcome = forked(RUN, {"pkg/__init__.py": "", "pkg/idiom.py": IDIOMS[name]}, WARN)
    assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
    found = {(finding.rule, finding.line) for finding in outcome.findings}
    lines = marked_lines(IDIOMS[name], "unscoped")
    assert found == {("unscoped-flag", line) for line in lines}


def test_shared_idioms_with_one_write(forked):
    files = {
        f"{name}.py": text.replace("# unscoped", "# blocked: unscoped-flag")
        for name, text in (ONE_WRITE | RUN_TIME_ONLY).items()
    }
    main = enforced(f"""
        for name in {[name.removesuffix(".py") for name in files]}:
            with suppress(Violation):
                __import__(name).run()
            assert not cudnn.benchmark, name
    """)
    forked(main, files).check()


def test_installed_frames_and_contexts_excuse_nothing(forked):
    trainer = library("""
        class Bar:
            def __enter__(self):
                pass

            def __exit__(self, *error):
                getattr(self, "close", print)()

        def fit(step, hooks):
            try:
                with hooks.pop()():
                    step()
            finally:
                for hook in hooks:
                    hook()
    """)
    main = INSTALLED + enforced("""
        import trainer

        def step():
            with trainer.Bar():
                cudnn.benchmark = True  # blocked: unscoped-flag

        trainer.fit(step, [trainer.Bar])
    """)
    forked(main, {"site-packages/trainer.py": trainer}).check(status=1)


def test_a_frameworks_teardown_does_not_excuse_the_hooks_that_it_knows_by_name(forked):
    trainer = library("""
        class Trainer:
            def fit(self, model):
                self.model = model
                try:
                    model.step(True)
                finally:
                    self.teardown()

            def teardown(self):
                print([getattr(self.model, hook) for hook in ["step"]])
    """)
    main = INSTALLED + enforced("""
        import trainer

        class Model:
            def step(self, fast):
                cudnn.benchmark = fast  # blocked: unscoped-flag

        trainer.Trainer().fit(Model())
    """)
    forked(main, {"site-packages/trainer.py": trainer}).check(status=1)


def test_a_scope_in_a_caller_or_another_module_counts(forked):
    tools = library("""
        import contextlib

        def tune():
            cudnn.benchmark = True

        class Kept:
            def __enter__(self):
                self.before = torch.get_default_dtype()

            def __exit__(self, *error):
                torch.set_default_dtype(self.before)

        @contextlib.contextmanager
        def changed(**values):
            before = {name: getattr(cudnn, name) for name in values}
            for name, value in values.items():
                setattr(cudnn, name, value)
            try:
                yield
            finally:
                for name, value in before.items():
                    setattr(cudnn, name, value)

        def through(setter, value, before):
            setter(value)
            try:
                pass
            finally:
                setter(before)
    """)
    main = enforced("""
        import tools

        try:
            tools.tune()
        finally:
            cudnn.benchmark = False
        with tools.Kept():
            torch.set_default_dtype(torch.float64)
            with suppress(Violation):
                cudnn.deterministic = True  # blocked: unscoped-flag
        with tools.changed(allow_tf32=False, enabled=False):
            pass
        tools.through(torch.set_float32_matmul_precision, "high", "highest")
    """)
    forked(main, {"tools.py": tools}).check()


def test_without_source_only_the_outcome_counts(forked):
    main = enforced("""
        text = '''
        def scoped():
            cudnn.benchmark = True
            try:
                pass
            finally:
                cudnn.benchmark = False

        def bare():
            cudnn.benchmark = True
        '''
        exec(compile(text, "<generated>", "exec"))
        scoped()
        bare()
    """)
    outcome = forked(main)
    assert outcome.status == 0, outcome.stderr
    assert [(f.rule, f.path, f.line) for f in outcome.findings] == [
        ("leaked-flag", "<generated>", 10)
    ]


@pytest.mark.parametrize(
    "edit", ["'# A new line.\\n' + text", "text.replace('benchmark = False', 'enabled = True')"]
)
def test_a_file_edited_during_the_run_raises_no_false_alarm(forked, edit):
    tools = library("""
        def scoped():
            cudnn.benchmark = True
            try:
                pass
            finally:
                cudnn.benchmark = False
    """)
    main = enforced(f"""
        import pathlib, tools
        text = pathlib.Path("tools.py").read_text()
        pathlib.Path("tools.py").write_text({edit})
        tools.scoped()
    """)
    forked(main, {"tools.py": tools}).check()


def test_python_dash_c_has_scopes_and_ignores(fresh):
    program = enforced("""
        try:
            cudnn.benchmark = True
        finally:
            cudnn.benchmark = False
        cudnn.deterministic = True  # torchguard: ignore[unscoped-flag]
    """)
    fresh("", command=("python", "-c", program, "an-argument")).check()


def test_a_restore_through_an_object_or_a_saved_function_counts(forked):
    tools = library("""
        class Saved:
            def __init__(self):
                self.value = cudnn.benchmark

            def restore(self):
                cudnn.benchmark = self.value

            def __enter__(self):
                pass

            def __exit__(self, *error):
                self.restore()

        def tune():
            before = cudnn.benchmark
            cudnn.benchmark = True
            return lambda: setattr(cudnn, "benchmark", before)
    """)
    main = enforced("""
        from tools import Saved, tune

        def main(options):
            saved = Saved()
            try:
                cudnn.benchmark = True
            finally:
                saved.restore()
            with saved:
                cudnn.benchmark = True
            cudnn.benchmark = False
            undo = tune()
            try:
                pass
            finally:
                undo()

        def unrelated(options, key):
            try:
                cudnn.deterministic = True  # blocked: unscoped-flag
            finally:
                setattr(options, key, 1)

        main(None)
        with suppress(Violation):
            unrelated(Saved(), "value")
    """)
    forked(main, {"tools.py": tools}).check()


def test_a_line_that_was_bare_is_in_a_scope_once_it_is_given_one(forked):
    tools = library("""
        from contextlib import contextmanager, nullcontext

        @contextmanager
        def restoring():
            before = cudnn.benchmark
            try:
                yield
            finally:
                cudnn.benchmark = before

        def tune(scope):
            with scope:
                cudnn.benchmark = True  # blocked: unscoped-flag
    """)
    main = enforced("""
        from tools import nullcontext, restoring, tune

        for _ in range(10):
            with suppress(Violation):
                tune(nullcontext())
        tune(restoring())
        assert not cudnn.benchmark
    """)
    forked(main, {"tools.py": tools}).check()


def test_a_line_that_was_bare_is_not_blocked_once_its_caller_keeps_the_old_value(forked):
    tools = library("""
        kept = []

        def keep():
            kept.append(cudnn.benchmark)

        def tune():
            cudnn.benchmark = True  # blocked: unscoped-flag

        def after(prepare):
            prepare()
            tune()
    """)
    main = enforced("""
        from tools import after, keep, kept

        with suppress(Violation):
            after(lambda: None)
        after(keep)
        cudnn.benchmark = kept.pop()
    """)
    forked(main, {"tools.py": tools}).check()


def test_writes_in_a_loop_do_not_read_the_source_each_time(forked):
    main = enforced("""
        from unittest.mock import patch
        from torchguard.guard.attribution import scopes
        from tools import tune

        def step(model):
            with torch.no_grad(), suppress(Violation):
                tune()

        read = patch.object(scopes, "_read", wraps=scopes._read).start()
        counts = []
        for _ in range(20):
            step(torch.nn.Identity())
            modules = [call.args[0].module_names[0] for call in read.call_args_list]
            counts.append(modules.count("main") + modules.count("tools"))
        assert 0 < counts[10] == counts[-1], counts
    """)
    tools = library("""
        def tune():
            cudnn.benchmark = True  # blocked: unscoped-flag
    """)
    forked(main, {"tools.py": tools}).check()


def test_a_helper_may_store_the_old_value_but_a_dropped_result_is_not_kept(forked):
    tools = library("""
        kept = {}

        def save():
            kept["benchmark"] = cudnn.benchmark

        def restore():
            cudnn.benchmark = kept["benchmark"]

        def current():
            return cudnn.deterministic

        def careful():
            save()
            cudnn.benchmark = True
            restore()

        def careless():
            current()
            cudnn.deterministic = True  # blocked: unscoped-flag
    """)
    main = enforced("""
        import tools

        tools.careful()
        with suppress(Violation):
            tools.careless()
    """)
    forked(main, {"tools.py": tools}).check()


def test_a_paused_fixture_and_monkeypatch_are_scopes_without_the_plugin(forked):
    tests = enforced("""
        import pytest

        @pytest.fixture
        def restoring():
            yield
            cudnn.benchmark = False

        def test_fixture(restoring):
            cudnn.benchmark = True
            with pytest.raises(Violation):
                cudnn.deterministic = True  # blocked: unscoped-flag

        def test_monkeypatch(monkeypatch):
            monkeypatch.setattr(cudnn, "benchmark", False)
            cudnn.benchmark = True
    """)
    main = "import pytest\nraise SystemExit(pytest.main(['-q', 'test_it.py']))"
    forked(main, {"test_it.py": tests}, {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}).check()


def test_a_restore_that_is_held_far_away_still_counts(forked):
    main = enforced("""
        from contextlib import ExitStack

        def write():
            cudnn.benchmark = True

        class Job:
            def run(self):
                write()

        far = [[[[[[[ExitStack()]]]]]]]
        far[0][0][0][0][0][0][0].callback(setattr, cudnn, "benchmark", False)
        Job().run()
        far[0][0][0][0][0][0][0].close()
    """)
    forked(main).check()


def test_a_context_of_torchs_does_not_excuse_a_write_that_is_spelt_out(forked):
    main = enforced("""
        def evaluate():
            with torch.no_grad(), suppress(Violation):
                torch.backends.cudnn.benchmark = True  # blocked: unscoped-flag

        evaluate()
    """)
    forked(main).check()
