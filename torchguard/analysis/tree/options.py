"""Reads the options that a module gives to argparse."""

from collections.abc import Iterator
from typing import NamedTuple

from mypy import nodes as n

from torchguard.analysis.tree.outline import Outline
from torchguard.analysis.tree.syntax import argument, as_code, last_name

ADD_OPTION = "add_argument"


class ArgparseOption(NamedTuple):
    name: str
    """One of the attributes under which it may be read."""
    type: str
    default: str | None
    """As code."""


def options_of(outline: Outline) -> Iterator[ArgparseOption]:
    for node in (call.node for call in outline.calls) if outline.complete else ():
        if last_name(node) != ADD_OPTION:
            continue
        words = [argument(node, index, "dest") for index in range(3)]
        kind, default = argument(node, None, "type"), argument(node, None, "default")
        if kind:
            type_name = last_name(kind)
        elif isinstance(default, n.IntExpr):
            type_name = "int"
        else:
            type_name = "bool" if argument(node, None, "action") else "str"
        is_needed = as_code(argument(node, None, "required")) == "True"
        is_needed |= not as_code(words[0]).startswith('"-')
        code = as_code(default) if default else None if is_needed else "None"
        for word in words:
            if isinstance(word, n.StrExpr):
                yield ArgparseOption(word.value.lstrip("-").replace("-", "_"), type_name, code)
