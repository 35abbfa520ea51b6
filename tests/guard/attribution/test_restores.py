import pytest

from tests.support.programs import WARN, enforced, library
from tests.support.scope_idioms import IDIOMS, unscoped_lines

RUN = "import torchguard.enforce\nfrom pkg import idiom\nidiom.run()\n"


@pytest.mark.parametrize("name", IDIOMS)
def test_shared_idiom(forked, name):
    outcome = forked(RUN, {"pkg/__init__.py": "", "pkg/idiom.py": IDIOMS[name]}, WARN)
    assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr
    found = {(finding.rule, finding.line) for finding in outcome.findings}
    assert found == {("unscoped-flag", line) for line in unscoped_lines(IDIOMS[name])}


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


def test_a_scope_is_seen_without_source(forked):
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
        with suppress(Violation):
            bare()
        assert not cudnn.benchmark
    """)
    outcome = forked(main)
    assert outcome.status == 0, outcome.stderr
    assert [(f.path, f.line) for f in outcome.findings] == [("<generated>", 10)]


def test_a_file_edited_during_the_run_raises_no_false_alarm(forked):
    tools = library("""
        def scoped():
            cudnn.benchmark = True
            try:
                pass
            finally:
                cudnn.benchmark = False
    """)
    main = enforced("""
        import pathlib, tools
        pathlib.Path("tools.py").write_text("def other():\\n" + "    some.other = 1000\\n" * 20)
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
