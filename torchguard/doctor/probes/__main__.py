"""``python -m probes LOG GROUP...`` runs the probes that the log does not name yet."""

import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

from torchguard.doctor import results
from torchguard.doctor.results import ProbeResult, ProbeStatus

from .expectations import NotTried, ProbeFailure


def main(log: Path, groups: list[str]) -> None:
    import_module("torchguard.enforce")
    begun = {(result.group, result.name) for result in results.read(log)}
    for group in groups:
        for name, probe in import_module(f"{__package__}.{group}").probes():
            if (group, name) not in begun:
                results.append(log, ProbeResult(group, name, ProbeStatus.BEGUN))
                results.append(log, ProbeResult(group, name, *_judge(probe)))
    results.append(log, results.END)


def _judge(probe: Callable[[], None]) -> tuple[ProbeStatus, str]:
    try:
        probe()
    except NotTried as reason:
        return ProbeStatus.NOT_TRIED, str(reason)
    except ProbeFailure as reason:
        return ProbeStatus.FAILS, str(reason)
    except Exception as error:
        first_line = str(error).strip().partition("\n")[0]
        return ProbeStatus.FAILS, f"{type(error).__name__}: {first_line}"
    return ProbeStatus.WORKS, ""


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
