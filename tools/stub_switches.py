"""Derives from the catalogue what the stubs say about switches.

The declarations go between two marker lines of a stub that is otherwise written by hand. Importing
them from a generated module would change the names by which mypy and the plugin know them.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, SWITCHES, B
from torchguard.model.pytorch.switch import Switch

STUBS = "stubs/torchguard_stubs/torch-stubs/backends"

_BLOCK = re.compile(
    r"^(?P<start>(?P<indent> *)# Switches of (?P<owner>\S+), written by tools/generate.py:\n)"
    r".*?(?P<end>^ *# End of switches\.)",
    re.MULTILINE | re.DOTALL,
)

# What an attribute can hold beyond the values that torchguard.flags takes.
_ALSO = {
    "cudnn_benchmark_limit": " | None",  # on builds without cuDNN
    "mkldnn_allow_tf32": " | None",  # on builds without Intel GPU support
    "opt_einsum_strategy": " | None",  # None without the opt_einsum package
}

_VALUES_HEAD = """\
# The words that each switch takes. Written by tools/generate.py; do not edit.
# This module does not exist at run time.

from typing import Literal, TypeAlias

# Unless a checker is told its value, it reads both branches on it, and the first one counts.
TORCHGUARD_FROZEN: bool

"""


def _words(switch: Switch) -> list[str]:
    return [switch.as_code(choice) for choice in switch.choices if isinstance(choice, str)]


def _alias(switch: Switch) -> str:
    return switch.name.title().replace("_", "")


def _type(switch: Switch) -> str:
    if (False, False) in switch.choices:
        return "_Reduction"
    plain = "int" if switch.kind == "count" else "bool"
    return (f"_values.{_alias(switch)}" if _words(switch) else plain) + _ALSO.get(switch.name, "")


def _declarations(owner: str) -> Iterator[str]:
    freezable = {}
    for attribute, switch in BY_ATTRIBUTE.items():
        parent, _, name = attribute.rpartition(".")
        if parent == owner and switch.freezable:
            freezable[name] = _type(switch)
        elif parent == owner:
            yield f"{name}: {_type(switch)}"
    if freezable:
        yield "if not TORCHGUARD_FROZEN:"
        yield from (f"    {name}: {kind}" for name, kind in freezable.items())
        yield "else:"
        for name, kind in freezable.items():
            yield f"    {name}: Final[{kind}]  # type: ignore[no-redef, misc]"


def _filled(block: re.Match[str]) -> str:
    lines = (f"{block['indent']}{line}\n" for line in _declarations(block["owner"]))
    return block["start"] + "".join(lines) + block["end"]


def stub_files(root: Path) -> Iterator[tuple[str, str]]:
    aliases = (
        f"{_alias(switch)}: TypeAlias = Literal[{', '.join(_words(switch))}]\n"
        for switch in SWITCHES.values()
        if switch.spelling.startswith(f"{B}.") and _words(switch)
    )
    yield f"{STUBS}/_values.pyi", _VALUES_HEAD + "".join(aliases)
    for path in sorted((root / STUBS).rglob("*.pyi")):
        text, blocks = _BLOCK.subn(_filled, path.read_text(encoding="utf-8"))
        if blocks:
            yield path.relative_to(root).as_posix(), text
