"""Extracts the expression the user wrote for a setting or seed, to quote in a suggested fix."""

import ast
from collections.abc import Sequence

from torchguard.model.pytorch.switch import Switch

_LONGEST = 200


class TorchOnly(str):
    """The arguments of torch's own setter, where no value of `torchguard.flags` says the same."""


def switch_value(switch: Switch, statement: ast.AST, otherwise: str) -> str:
    """What `statement` sets `switch` to, as it would be given to `torchguard.flags`."""
    usual = _last_word(switch.spelling)
    if isinstance(statement, ast.Assign) and switch.attribute:
        is_it = any(getattr(target, "attr", None) == usual for target in statement.targets)
        return _code(statement.value, otherwise) if is_it else otherwise
    call = getattr(statement, "value", None)
    if not isinstance(call, ast.Call) or _callee(call) not in map(_last_word, switch.setters):
        return otherwise
    given = dict(zip(("", "check_nan"), call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg is None:
            return "..."
        given[keyword.arg if keyword.arg in ("warn_only", "check_nan") else ""] = keyword.value
    value = given.get("")
    if value is None or isinstance(value, ast.Starred):
        return "..."
    if (check := given.get("check_nan")) and ast.unparse(check) != "True":
        return TorchOnly(f"{_text(value)}, check_nan={_text(check)}")
    if _callee(call) != usual:
        return otherwise if isinstance(value, ast.Constant) else "..."
    if (warn_only := given.get("warn_only")) and ast.unparse(warn_only) != "False":
        return _with_warn_only(value, warn_only)
    return _code(value, otherwise)


def seed_value(chain: Sequence[ast.AST], otherwise: str) -> str:
    """The seed of the call in which `chain`, a path from a module's root, ends."""
    call = chain[-1] if chain else None
    if isinstance(call, ast.Call) and "seed" in _callee(call) and len(call.args) == 1:
        return otherwise if isinstance(call.args[0], ast.Starred) else _text(call.args[0])
    return otherwise


def is_in_loop(chain: Sequence[ast.AST]) -> bool:
    for node in reversed(chain):
        if isinstance(node, ast.For | ast.While | ast.FunctionDef | ast.AsyncFunctionDef):
            return isinstance(node, ast.For | ast.While)
    return False


def _with_warn_only(mode: ast.expr, warn_only: ast.expr) -> str:
    on, warn = (
        f"({_text(node)})" if isinstance(node, ast.IfExp) else _text(node)
        for node in (mode, warn_only)
    )
    if on == "False":
        return on
    if warn == "True":
        return '"warn"' if on == "True" else f'"warn" if {on} else False'
    level = f'"warn" if {warn} else True'
    return level if on == "True" else f"({level}) if {on} else False"


def _code(value: ast.expr, constant: str) -> str:
    return constant if isinstance(value, ast.Constant) and constant != "..." else _text(value)


def _text(value: ast.expr) -> str:
    try:
        text = ast.unparse(value)
    except RecursionError:
        return "..."
    return text if len(text) <= _LONGEST and text.isprintable() else "..."


def _callee(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]
