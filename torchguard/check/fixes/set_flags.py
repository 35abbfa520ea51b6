"""``--fix``: rewrites an entry point's write to a torch flag as ``torchguard.set_flags(...)``."""

import ast
import re

from torchguard.analysis.tree.python_ast import last_name
from torchguard.check.fixes.bindings import FUNCTIONS, imported, spelling
from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Edit, Unsafe
from torchguard.check.fixes.pure_expressions import constant_of
from torchguard.model.findings import Finding
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, BY_SETTER
from torchguard.model.pytorch.switch import Switch
from torchguard.model.pytorch.values import as_plain


def repair(document: Document, finding: Finding, codebase: Codebase) -> list[Edit]:
    if not finding.subject:
        return []
    statements = (s for s in ast.walk(document.tree) if isinstance(s, ast.stmt))
    *_, statement = document.tree, *(s for s in statements if document.holds(s, finding))
    switch = BY_ATTRIBUTE.get(finding.subject) or BY_SETTER.get(finding.subject)
    if switch is None or (switch.name != "detect_anomaly" and finding.subject != switch.spelling):
        raise Unsafe(f"{finding.subject} does more than set_flags would")
    for outer in document.ancestors(statement):
        if isinstance(outer, FUNCTIONS):
            break
        if isinstance(outer, ast.Try) and outer.handlers:
            raise Unsafe('set_flags raises other errors than this "try" may expect')
    value, options = _arguments(document, statement, finding, switch)
    _require_accepted(document, switch, value)
    code, kept = document.code(value), [value]
    if isinstance(value, ast.NamedExpr):
        code = f"({code})"
    for name, option in options.items():
        if name == "warn_only":
            code = _with_warn_only(document, value, option) or code
            kept.append(option)
        elif (name, ast.unparse(option)) != ("check_nan", "True"):
            raise Unsafe(f"set_flags has no way to say {name}={ast.unparse(option)}")
    function, imports = spelling(document, "torchguard", "set_flags", statement)
    call = f"{function}({_commented(document, statement, kept, f'{switch.name}={code}')})"
    return [Edit(document.start(statement), document.end(statement), call), *imports]


def _arguments(
    document: Document, statement: ast.AST, finding: Finding, switch: Switch
) -> tuple[ast.expr, dict[str, ast.expr]]:
    """The new value, and the setter's other arguments."""
    name = finding.subject.rpartition(".")[2]
    targets = [last_name(target) for target in getattr(statement, "targets", ())]
    if isinstance(statement, ast.Assign) and switch.attribute and targets == [name]:
        return statement.value, {}
    call = statement.value if isinstance(statement, ast.Expr) else None
    if isinstance(call, ast.Call) and not switch.attribute:
        is_setter = name in (last_name(call.func), imported(document, call.func).split(".")[-1])
        given = dict(zip(("", "check_nan"), call.args, strict=False))
        for keyword in call.keywords:
            given[keyword.arg if keyword.arg in ("warn_only", "check_nan") else ""] = keyword.value
        is_whole = len(given) == len(call.args) + len(call.keywords) and "" in given
        is_unpacked = any(k.arg is None for k in call.keywords) or any(
            isinstance(argument, ast.Starred) for argument in call.args
        )
        if is_setter and is_whole and not is_unpacked:
            return given.pop(""), given
    raise Unsafe("the write is not a plain statement of its own")


def _require_accepted(document: Document, switch: Switch, value: ast.expr) -> None:
    """Raises Unsafe unless set_flags takes every value of `value` that torch does."""
    for case in _cases(document, value):
        if isinstance(case, ast.Constant):
            if case.value is None or not switch.accepts(as_plain(switch, case.value)):
                raise Unsafe(f"set_flags cannot be given {case.value!r} for {switch.name}")
        elif isinstance(case, ast.Yield | ast.YieldFrom | ast.Tuple) or not (
            _torch_is_as_strict(switch) or (True in switch.choices and _is_bool(case))
        ):
            code = ast.unparse(case)
            raise Unsafe(f'"{code}" may be a value that torch lets pass and set_flags refuses')


def _torch_is_as_strict(switch: Switch) -> bool:
    """torch's native setters take nothing but a bool for one."""
    return switch.kind in ("dtype", "device") or (True in switch.choices and bool(switch.native))


def _is_bool(node: ast.expr) -> bool:
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return isinstance(node, ast.Call) and ast.unparse(node.func) == "bool"


def _cases(document: Document, value: ast.expr, *, follow: bool = True) -> list[ast.expr]:
    """Expressions, one of which gives the value."""
    if isinstance(value, ast.IfExp):
        return [c for v in (value.body, value.orelse) for c in _cases(document, v, follow=follow)]
    if isinstance(value, ast.Name) and follow and (assigned := constant_of(document, value)):
        return _cases(document, assigned, follow=False)
    return (isinstance(value, ast.Attribute) and _option_values(document, value.attr)) or [value]


def _option_values(document: Document, name: str) -> list[ast.expr]:
    """The choices and the default of argparse's option `name`, if nothing else sets it."""
    if any(not isinstance(getattr(n, "ctx", None), ast.Load) for n in document.named[name]):
        return []
    for method in document.named.get("add_argument", ()):
        call = document.parent(method)
        flags = [str(getattr(a, "value", "")) for a in getattr(call, "args", ())]
        if name in (flag.lstrip("-").replace("-", "_") for flag in flags):
            given = {keyword.arg: keyword.value for keyword in getattr(call, "keywords", ())}
            choices = getattr(given.get("choices"), "elts", None)
            return [*choices, given["default"]] if choices and "default" in given else []
    return []


def _with_warn_only(document: Document, mode: ast.expr, warn_only: ast.expr) -> str:
    """The value that stands for both; empty if that is `mode` itself."""
    on, warn = (
        f"({document.code(node)})"
        if isinstance(node, ast.IfExp | ast.BoolOp | ast.NamedExpr | ast.Lambda)
        else document.code(node)
        for node in (mode, warn_only)
    )
    if warn == "False":
        return ""
    if on == "True":
        return '"warn"' if warn == "True" else f'"warn" if {warn} else True'
    if on == "False":
        raise Unsafe("set_flags cannot keep warn_only while the mode is off")
    if any(isinstance(n, ast.Call | ast.NamedExpr | ast.Await) for n in ast.walk(warn_only)):
        raise Unsafe("warn_only would not be evaluated while the mode is off")
    if warn == "True":
        return f'"warn" if {on} else False'
    return f'{on} and ("warn" if {warn} else True)'


def _commented(document: Document, statement: ast.AST, kept: list[ast.expr], argument: str) -> str:
    """`argument`, with the statement's comments that lie outside the expressions that are kept."""
    inner = sorted(offset for node in kept for offset in (document.start(node), document.end(node)))
    edges = [document.start(statement), *inner, document.end(statement)]
    gaps = (document.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
    comments = [comment for gap in gaps for comment in re.findall(r"#[^\r\n]*", gap)]
    if not comments:
        return argument
    line = document.lines[getattr(statement, "lineno", 1) - 1]
    margin = document.line_end + line[: len(line) - len(line.lstrip(" \t"))]
    rows = [*comments[:-1], f"{argument},  {comments[-1]}"]
    return "".join(f"{margin}    {row}" for row in rows) + margin
