"""Spares tests the analysis of the standard library."""

import shutil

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
