"""The names that mark test files and set-up/teardown pairs, for static and run-time checks."""

from torchguard.process.unpatched import os

RESTORING_METHODS = {
    "__enter__": ("__exit__",),
    "__aenter__": ("__aexit__",),
    "setUp": ("tearDown",),
    "asyncSetUp": ("asyncTearDown", "tearDown"),
    "setUpClass": ("tearDownClass",),
    "setUpModule": ("tearDownModule",),
    "setup": ("teardown",),
    "setup_method": ("teardown_method",),
    "setup_class": ("teardown_class",),
    "setup_function": ("teardown_function",),
    "setup_module": ("teardown_module",),
}
"""A function that opens a scope, and those beside it that close that scope."""

EXITS = ("__exit__", "__aexit__")

CLOSERS = frozenset(name for names in RESTORING_METHODS.values() for name in names)

CLEANUP_REGISTRARS = frozenset(
    {
        "addCleanup",
        "addAsyncCleanup",
        "addClassCleanup",
        "addModuleCleanup",
        "addfinalizer",
        "callback",
    }
)
"""Methods that take a function to call when a test or an ExitStack ends."""

CONTEXT_STACKERS = frozenset(
    {"enter_context", "enterContext", "enterClassContext", "enterModuleContext"}
)

YIELD_SCOPES = frozenset({"contextmanager", "asynccontextmanager", "fixture", "yield_fixture"})
"""Decorators under which the code after `yield` closes a scope."""


def is_conftest(path: str) -> bool:
    return os.path.basename(path) == "conftest.py"


def is_test_file(path: str) -> bool:
    name = os.path.basename(path)
    return (
        (name.startswith("test_") and name.endswith(".py"))
        or name.endswith("_test.py")
        or is_conftest(path)
    )
