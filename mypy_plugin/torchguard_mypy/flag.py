"""Supplies ``mypy --plugin torchguard``, a flag that mypy itself does not have.

torchguard_mypy.pth calls `install` as Python starts, only on a mypy command line that holds the
flag and would otherwise be an error. mypy is compiled, so its own functions cannot be replaced;
argparse, which it calls, can.
"""

import argparse
import os
import sys
from collections.abc import Sequence
from functools import cache
from typing import Any

FLAG = "--plugin"
PLUGIN = "torchguard"


@cache  # Python reads a virtual environment's .pth files twice.
def install() -> None:
    parse = argparse.ArgumentParser.parse_known_args

    def parse_known_args(
        parser: argparse.ArgumentParser, args: Sequence[str] | None = None, namespace: Any = None
    ) -> Any:
        if type(parser).__module__ != "mypy.main":
            return parse(parser, args, namespace)
        given = list(sys.argv[1:] if args is None else args)
        others = without_flag(given)
        result = parse(parser, others, namespace)
        # mypy parses twice: to find its config file, then into the options read from that file.
        if others != given and hasattr(namespace, "plugins"):
            _add_plugin(namespace)
        return result

    argparse.ArgumentParser.parse_known_args = parse_known_args  # type: ignore[method-assign, assignment]


def without_flag(args: Sequence[str]) -> list[str]:
    """`args` less every ``--plugin torchguard``. What follows ``--`` names files."""
    kept: list[str] = []
    for position, arg in enumerate(args):
        if arg == "--":
            return [*kept, *args[position:]]
        if arg == PLUGIN and kept[-1:] == [FLAG]:
            kept.pop()
        elif arg != f"{FLAG}={PLUGIN}":
            kept.append(arg)
    return kept


def _add_plugin(options: Any) -> None:
    # mypy 1.15 checks the names given to --disable-error-code before it loads plugins.
    import torchguard_mypy.error_codes  # noqa: F401

    if not any(entry.partition(":")[0] == PLUGIN for entry in options.plugins):
        options.plugins = [*options.plugins, PLUGIN]
    # mypy loads no plugin unless it has a config file.
    options.config_file = options.config_file or os.devnull
