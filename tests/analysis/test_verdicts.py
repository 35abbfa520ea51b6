"""What `strict` adds on the table of idioms: the writes of which it cannot be told."""

import pytest

from tests.check.engine import found
from tests.conftest import Project
from tests.support.scope_idioms import IDIOMS, ONE_WRITE, ONLY_THE_GUARD_KNOWS, marked_lines


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    files = {f"idioms/{name}.py": text for name, text in {"__init__": "", **IDIOMS}.items()}
    project = Project(tmp_path_factory.mktemp("idioms").resolve()).write(files)
    results = {strict: found(project, strict=strict) for strict in (False, True)}
    return lambda name, strict: {
        line
        for path, line, rule in results[strict]
        if (path, rule) == (f"idioms/{name}.py", "unscoped-flag")
    }


@pytest.mark.parametrize("name", IDIOMS)
def test_verdicts(reported, name):
    bare, doubted = (marked_lines(IDIOMS[name], mark) for mark in ("unscoped", "doubted"))
    assert reported(name, False) == (set() if name in ONLY_THE_GUARD_KNOWS else bare)
    if name in ONE_WRITE:  # Their many ways of restoring may or may not be resolved.
        assert reported(name, True) >= bare
    else:
        assert reported(name, True) == bare | doubted
