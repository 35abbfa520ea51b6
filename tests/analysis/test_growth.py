"""The work grows in step with the source. It is counted in calls, so the load cannot sway it."""

import cProfile

import pytest

from tests.check.engine import found
from tests.conftest import Project
from tests.support.growing_sources import SHAPES

SIZE = 31
"""Past the 60 writes up to which `conflicting-flags` compares every pair."""


def calls(folder, source):
    project = Project(folder.resolve()).write({"pkg/__init__.py": "", "pkg/module.py": source})
    with cProfile.Profile() as profile:
        found(project)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("shape", SHAPES)
def test_each_further_piece_costs_the_same(tmp_path, shape):
    sizes = (1, SIZE, 2 * SIZE, 3 * SIZE)  # The first pays for imports.
    _, small, medium, large = (calls(tmp_path / str(size), shape(size)) for size in sizes)
    assert 0 < large - medium <= 1.1 * (medium - small)
