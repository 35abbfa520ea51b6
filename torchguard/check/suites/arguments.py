"""The ``if`` tests around a statement, and the arguments that calls or ``parametrize`` pass."""

import ast
from collections.abc import Iterator

from torchguard.analysis.tree.python_ast import Function
from torchguard.check.suites.last_word import last_word
from torchguard.check.suites.references import ParsedFile

_LEAVING = ast.Return | ast.Raise | ast.Continue | ast.Break


def tests_before(node: ast.AST, parent: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """Each test within `parent` that decides whether `node` runs, with the outcome it needs."""
    if not isinstance(node, ast.stmt):
        return
    for field, block in ast.iter_fields(parent):
        if isinstance(block, list) and node in block:
            if isinstance(parent, ast.If):
                yield parent.test, field == "body"
            for earlier in block[: block.index(node)]:
                if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _LEAVING):
                    yield earlier.test, False


def parameters(function: Function) -> dict[str, ast.expr | None]:
    """With their defaults, the positional ones first."""
    args = function.args
    positional = [*args.posonlyargs, *args.args]
    defaults = [*[None] * (len(positional) - len(args.defaults)), *args.defaults, *args.kw_defaults]
    return {a.arg: d for a, d in zip([*positional, *args.kwonlyargs], defaults, strict=True)}


def given(call: ast.AST | None, function: Function, parameter: str) -> ast.expr | None:
    """What `call` gives for it. The default, where the function is only handed on."""
    default = parameters(function)[parameter]
    if not isinstance(call, ast.Call):
        return default
    by_name = {keyword.arg: keyword.value for keyword in call.keywords}
    names = [arg.arg for arg in (*function.args.posonlyargs, *function.args.args)]
    bound = names[1:] if names[:1] in (["self"], ["cls"]) else names
    if None in by_name or any(isinstance(arg, ast.Starred) for arg in call.args):
        return by_name.get(parameter)
    return (dict(zip(bound, call.args, strict=False)) | by_name).get(parameter, default)


def parametrized(function: Function, parameter: str) -> Iterator[ast.expr]:
    for decorator in function.decorator_list:
        match decorator:
            case ast.Call(args=[names, ast.List(rows) | ast.Tuple(rows), *_]):
                texts = (str(n.value) for n in ast.walk(names) if isinstance(n, ast.Constant))
                columns = ",".join(texts).replace(",", " ").split()
                if last_word(decorator) == "parametrize" and parameter in columns:
                    for row in rows:
                        cells = getattr(row, "elts", None) or getattr(row, "args", [row])
                        yield from cells[columns.index(parameter) :][:1]


def values_named(nodes: list[ast.AST], name: str) -> Iterator[ast.expr]:
    """What is assigned to a variable, attribute, keyword or key of this name."""
    for node in nodes:
        match node:
            case ast.keyword(arg, value) if arg == name:
                yield value
            case ast.Assign(targets, value) if name in map(last_word, targets):
                yield value
            case ast.AnnAssign(target, _, ast.expr() as value) if last_word(target) == name:
                yield value
            case ast.Dict(keys, values):
                pairs = zip(keys, values, strict=True)
                yield from (value for key, value in pairs if getattr(key, "value", None) == name)


def function_with(file: ParsedFile, node: ast.AST, parameter: str) -> Function | None:
    functions = (scope for scope in file.ancestors(node) if isinstance(scope, Function))
    return next((function for function in functions if parameter in parameters(function)), None)
