"""The files that bear on a module although it does not import them."""

import os
from collections.abc import Iterator


def conftest_places(path: str) -> Iterator[str]:
    """Where a conftest.py would cover the file `path`, nearest first."""
    folder, below = os.path.dirname(path), path
    while folder != below:
        if (conftest := os.path.join(folder, "conftest.py")) != path:
            yield conftest
        if any(os.path.exists(os.path.join(folder, top)) for top in ("pyproject.toml", ".git")):
            return
        folder, below = os.path.dirname(folder), folder
