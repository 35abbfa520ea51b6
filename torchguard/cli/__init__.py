"""The ``torchguard`` command. Each row of COMMANDS is a module with `add_arguments` and `run`."""

import argparse
import os
import sys
from collections.abc import Sequence
from importlib import import_module

from torchguard.cli.output import ExitStatus, complain
from torchguard.model.errors import ToolError, unknown
from torchguard.model.record import journal_path
from torchguard.model.version import __version__

COMMANDS = {
    "check": "find mistakes in source code, without running it",
    "run": "run a command under the guard, and report at the end",
    "repro": "run a command twice, and name the line that makes the runs differ",
    "parity": "say whether a change to a program is only rounding, and if not, where",
    "report": "show what the guard found in the latest run",
    "diff": "compare two traced runs, and say where they first differ",
    "explain": "describe a rule, or list them all",
    "doctor": "prove on this machine that each hook works",
}


def main(argv: Sequence[str] | None = None) -> int:
    try:
        return _dispatch(list(sys.argv[1:] if argv is None else argv))
    except ToolError as error:
        complain(f"error: {error}")
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except Exception:
        # Left alone, Python would exit with 1, which means "findings".
        sys.excepthook(*sys.exc_info())
        complain("error: this is a fault in torchguard itself")
    return ExitStatus.FAILED


def _dispatch(args: list[str]) -> int:
    if not args or args[0].startswith("-"):
        parser = _overview()
        parser.parse_args(args)  # Exits for --help, --version and mistakes.
        parser.print_help(sys.stderr)
        return ExitStatus.FAILED
    name, *rest = args
    if name not in COMMANDS:
        raise ToolError(unknown("command", name, COMMANDS))
    # Only the chosen command is imported, so none pays for, or needs, another's dependencies.
    command = import_module(f"{__name__}.{name}")
    parser = argparse.ArgumentParser(prog=f"torchguard {name}", description=COMMANDS[name])
    command.add_arguments(parser)
    options = parser.parse_args(rest)
    _finish_undoing()
    return int(command.run(options))


def _finish_undoing() -> None:
    """A comparison that was killed outright has left its journal."""
    if os.path.exists(journal_path()):
        from torchguard.repro.run.recovery import recover_unless_in_use

        for message in recover_unless_in_use():
            complain(message)


def _overview() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="torchguard",
        description="Stops silent changes to PyTorch's global state. Check code with"
        " `torchguard check` or `mypy --plugin torchguard src`; guard a program with"
        " `import torchguard.enforce`.",
        epilog="Exit status: 0 clean, 1 findings, 2 torchguard could not do its job.",
    )
    parser.add_argument("--version", action="version", version=f"torchguard {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser
