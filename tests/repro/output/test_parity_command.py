"""When a comparison of two commands leads on to `parity`."""

import argparse
import json
import math
import shlex
from dataclasses import replace
from html import unescape

import pytest

from torchguard.cli import parity
from torchguard.model.findings import Place
from torchguard.repro.compare.result import (
    Cause,
    ComparedRun,
    Comparison,
    DifferingResult,
    FirstDifference,
)
from torchguard.repro.output import render

OLD = ComparedRun("", ("python", "train.py", "--name", "a b"))
NEW = ComparedRun("", ("python", "train.py", "--name", "it's $HOME"))


def differing(*sizes, step=1, **changes):
    """A size of None stands for tensors of other types."""
    results = tuple(DifferingResult("gradients", size, size is not None) for size in sizes)
    first = FirstDifference(step, step, "optimizer", None, results, None, "operation")
    return replace(Comparison("different", OLD, NEW, first=first), **changes)


def cause(kind, is_certain=True):
    return Cause(kind, Place("train.py", 1), "It differs", "", is_certain)


@pytest.mark.parametrize(
    ("comparison", "steps"),
    [
        (differing(1e-7), None),
        (differing(None, 4e-3, 1.0), None),
        (differing(1e-7, cause=cause("setting")), None),
        (differing(1e-7, cause=cause("data", is_certain=False)), None),
        (differing(1e-7, step=30), 33),
    ],
)
def test_a_small_difference_gives_a_command_that_parity_accepts(comparison, steps):
    command = json.loads(render(comparison, "json"))["first_difference"]["parity"]
    assert command in render(comparison, "text") and command in unescape(render(comparison, "html"))
    parity.add_arguments(parser := argparse.ArgumentParser())
    options = parser.parse_args(shlex.split(command)[2:])
    assert (options.against, options.steps) == (list(NEW.command), steps)
    assert options.command[-4:] == list(OLD.command)


@pytest.mark.parametrize(
    "comparison",
    [
        differing(0.5, 1e-7),
        differing(math.inf),
        differing(None),
        differing(1e-7, b=OLD),
        differing(1e-7, b=ComparedRun("folder")),
        differing(1e-7, resumed="b"),
        differing(1e-7, cause=cause("generator")),
    ],
)
def test_other_differences_do_not(comparison):
    for name in ("text", "json", "html"):
        assert "torchguard parity" not in render(comparison, name)
