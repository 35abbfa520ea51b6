"""Runs `torchguard parity` in a project."""

import json
import shlex
import sys
from pathlib import Path

TWO_RANKS = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("two_ranks.py"))])
"""In place of `python`."""


def parity(project, old, new, **options):
    """The result in JSON. Its "logs" are for a failing assertion to show."""
    done = project.run(
        *(sys.executable, "-m", "torchguard", "parity", "--format", "json"),
        *("--against", new, "--", *shlex.split(old)),
        **options,
    )
    logs = "\n".join(log.read_text()[-2000:] for log in project.root.glob(".torchguard/**/*.log"))
    assert done.stdout and "internal error" not in done.stderr + logs, done.stderr + logs
    return json.loads(done.stdout) | {"logs": logs}


def check_equivalent(result):
    """A note would say that something was not compared."""
    words = [result[key] for key in ("reason", "first_difference", "notes", "logs")]
    assert (result["verdict"], result["notes"]) == ("equivalent", []), "\n".join(map(str, words))


def place_of_change(result):
    assert result["verdict"] == "changed", f"{result['reason']}\n{result['logs']}"
    return tuple(result["first_difference"][key] for key in ("step", "stage", "module"))
