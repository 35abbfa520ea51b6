"""Removes IPython's ``%magics`` and ``!commands`` from a cell, keeping lines and columns."""

import re

_CELL_MAGIC = re.compile(r"\s*%%(\w+)(?!\w*\?)")
_RUN_THEIR_BODY = frozenset({"time", "timeit", "capture", "prun", "debug"})
_PROMPT = re.compile(r"(>>>|In \[\d+\]:)( |$)")
_ANY_PROMPT = re.compile(r"^(>>>|\.\.\.|In \[\d+\]:|\s*\.{3,}:)( |$)")
_BARE_MAGICS = """pip uv conda mamba micromamba cd ls ll pwd cat cp mv rm mkdir rmdir man env run
    set_env load load_ext reload_ext autoreload aimport matplotlib pylab config history reset
    store who whos time timeit prun"""
_COMMAND = re.compile(
    rf"[ \t]*(?:[%!?,;/]|(?:{'|'.join(_BARE_MAGICS.split())}) +(?:[\w~$'\"]|[-./]+[^\s=]|\.\.?$))",
    re.MULTILINE,
)
_REST_OF_COMMAND = re.compile(r"(?:.*\\\n)*.*")
_TOKEN = re.compile(
    r"""
    (?P<passed> \#.* | \\\n
        | \"\"\"(?:\\[\s\S]|[^\\])*?(?:\"\"\"|\\?\Z) | '''(?:\\[\s\S]|[^\\])*?(?:'''|\\?\Z)
        | "(?:\\[\s\S]|[^\\"\n])*"? | '(?:\\[\s\S]|[^\\'\n])*'? )
    | (?P<open>[(\[{]) | (?P<close>[)\]}])
    | (?P<capture>=[ \t]*(?=!|%[^\W\d]))
    | (?P<help>\?[ \t]*$)
    | (?P<end>$)
    """,
    re.VERBOSE | re.MULTILINE,
)


def cell_body(written: list[str]) -> list[str]:
    """Without the indentation and prompts of pasted code; blank if the cell is no Python."""
    first = next((line for line in written if line.strip() and not line.startswith("#")), "")
    cell_magic = _CELL_MAGIC.match(first)
    if cell_magic and cell_magic[1] not in _RUN_THEIR_BODY:
        return [""] * len(written)
    indent = first[: len(first) - len(first.lstrip())]
    lines = [line.removeprefix(indent) for line in written]
    pasted = _PROMPT.match(first.lstrip())
    return [_ANY_PROMPT.sub("", line) for line in lines] if pasted else lines


def without_magics(cell: str) -> str:
    """A magic starts a statement or follows its ``=``: ``% 2`` may continue an expression."""
    statements, start = [], 0
    while start <= len(cell):
        kept, end = _statement(cell, start)
        text = cell[start:end]
        if kept is not None:
            code = kept or text[: len(text) - len(text.lstrip())]
            text = f"{code}..." + "\n" * (text.count("\n") - code.count("\n"))
        statements.append(text)
        start = end + 1
    return "\n".join(statements)


def _statement(cell: str, start: int) -> tuple[str | None, int]:
    """The Python before the statement's magic, if it has one, and where the statement ends."""
    if _COMMAND.match(cell, start):
        return "", _end_of_command(cell, start)
    depth = 0
    for token in _TOKEN.finditer(cell, start):
        kind = token.lastgroup
        depth += (kind == "open") - (kind == "close")
        if depth > 0:
            continue
        if kind == "capture":
            return cell[start : token.end()], _end_of_command(cell, token.end())
        if kind in ("help", "end"):
            return "" if kind == "help" else None, token.end()
    return None, len(cell)


def _end_of_command(cell: str, start: int) -> int:
    rest = _REST_OF_COMMAND.match(cell, start)
    return rest.end() if rest else start
