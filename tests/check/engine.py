"""Runs the checker's engine in a project's folder."""

import contextlib
import json
import os

from torchguard.check.run import Request, check

WRITE = "import torch\n\ndef f():\n    torch.backends.cudnn.benchmark = True\n"
"""A module whose line 4 is a finding."""
FREEZE = "from torch.testing._internal.common_utils import run_tests\n"
UNHASHABLE = "class Layout:\n    __hash__ = None\n"
HASHABLE = "class Layout:\n    pass\n"


def user_of(module):
    """A module whose line 5 is a finding if the `Layout` of `module` is unhashable."""
    return (
        f"from dataclasses import dataclass\nfrom {module} import Layout\n"
        "@dataclass\nclass Plan:\n    layout: object = Layout()\n"
    )


def notebook(*cells, **metadata):
    """A cell that starts with ``# `` is Markdown."""
    cells = [
        {"cell_type": "markdown" if text[:2] == "# " else "code", "source": text.splitlines(True)}
        for text in cells
    ]
    return json.dumps({"nbformat": 4, "cells": cells, "metadata": metadata})


def run(project, *paths, progress=None, **options):
    with contextlib.chdir(project.root):
        return check(Request(paths or (".",), **options), progress)


def found(project, *paths, **options):
    result = run(project, *paths, **options)
    assert not result.problems
    return {(relative(project, f.path), f.line, f.rule) for f in result.findings}


def relative(project, path):
    return os.path.relpath(path, project.root)
