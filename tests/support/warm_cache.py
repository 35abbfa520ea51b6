"""Spares tests the analysis of the standard library, and of torch."""

import os
import shutil
from contextlib import contextmanager, suppress

from tests.conftest import Project
from tests.support.mypy_runs import FAST, mypy

_caches = {}


def warm_project(project, tmp_path_factory, config):
    """Give `project` the files of `config`, and a cache made once with them."""
    key = tuple(config.items())
    if key not in _caches:
        first = Project(tmp_path_factory.mktemp("cache")).write(config)
        mypy(first, *FAST, "-c", "import contextlib, dataclasses")
        _caches[key] = first.root / ".mypy_cache"
    shutil.copytree(_caches[key], project.root / ".mypy_cache")
    return project.write(config)


@contextmanager
def sharing_torch(cache, tmp_path_factory):
    """Fill `cache` from an earlier test that had mypy read all of torch, or leave it for a later.

    A parallel run's workers share it. mypy itself decides what of it still holds.
    """
    ours = tmp_path_factory.getbasetemp()
    shared = (ours.parent if "PYTEST_XDIST_WORKER" in os.environ else ours) / "torch-cache"
    if shared.exists():
        shutil.copytree(shared, cache)
    yield
    if not shared.exists():
        copy = shutil.copytree(cache, tmp_path_factory.mktemp("torch") / "cache")
        with suppress(OSError):  # Another worker was quicker.
            copy.rename(shared)
