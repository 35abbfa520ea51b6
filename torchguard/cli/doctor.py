"""The ``torchguard doctor`` command: tests the guard's hooks on this machine."""

import argparse
import platform
from collections import Counter
from collections.abc import Iterable
from importlib import metadata
from itertools import groupby

from torchguard.cli.output import ExitStatus, show
from torchguard.doctor.results import ProbeResult, ProbeStatus
from torchguard.doctor.runner import run_probes
from torchguard.model.version import __version__
from torchguard.report.printable import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exit status: 0 all that was tried works, 1 a hook fails, 2 it could not try."


def run(options: argparse.Namespace) -> int:
    return present(run_probes())


def present(results: Iterable[ProbeResult]) -> ExitStatus:
    totals: Counter[ProbeStatus] = Counter()
    for group, members in groupby(results, lambda result: result.group):
        show(f"\n{group}\n" if totals else f"{_versions()}\n\n{group}\n")
        working_switches = 0
        for result in members:
            totals[result.status] += 1
            if group == "switches" and result.status is ProbeStatus.WORKS:
                working_switches += 1
            else:
                _show_line(result.status, result.name, result.reason)
        if working_switches:
            _show_line(ProbeStatus.WORKS, f"{working_switches} ways to change a flag are blocked")
    show(
        f"\n{totals[ProbeStatus.WORKS]} working, {totals[ProbeStatus.FAILS]} failing,"
        f" {totals[ProbeStatus.NOT_TRIED]} not tried\n"
    )
    return ExitStatus.FINDINGS if totals[ProbeStatus.FAILS] else ExitStatus.CLEAN


def _show_line(status: ProbeStatus, name: str, reason: str = "") -> None:
    because = f" ({reason})" if reason else ""
    show(f"  {status:<9}  {printable(name + because)}\n")


def _versions() -> str:
    packages = f"torch {_version('torch')}, wrapt {_version('wrapt')}"
    return f"torchguard {__version__}, {packages}, Python {platform.python_version()}"


def _version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return "of unknown version"
