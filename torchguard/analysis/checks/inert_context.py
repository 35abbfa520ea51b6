"""Static check: a torch context manager has no effect, as when it is never entered."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.module import Module
from torchguard.analysis.torch_facts.contexts import CONTEXTS, INERT_UNTIL_ENTERED, SELF_UNDOING
from torchguard.analysis.tree.outline import BooleanWithItem, Call, Context, Namespace, Site
from torchguard.analysis.tree.prefilter import FUNCTION_WORDS, appears_outside_with, last_words
from torchguard.analysis.tree.syntax import last_name
from torchguard.model.findings import Advice

_EXPECTING = ("raises", "warns", "assertRaises", "assertWarns")
_STILL_ASYNC = frozenset(
    {"staticmethod", "classmethod", "abstractmethod", "override", "final", "wraps", "asyncio"}
)
# Where a name is too common to look for, the ways in which it gets into a module stand for it.
_WORDS = last_words(CONTEXTS) - {"device", "stream", "allow"} - FUNCTION_WORDS
_WORDS |= {"cuda.device", "cuda.stream", "cuda as"}
NEEDS = Needs(
    calls=CONTEXTS,
    in_text=lambda text: (
        "torch.cuda import" in text
        or any(appears_outside_with(word, text) for word in _WORDS)
        or (" async def" in text and any(word in text for word in _WORDS))
    ),
)


def check(module: Module) -> Iterator[Hit]:
    for call, callee in module.callees.items():
        entered = callee.removesuffix("().__enter__")
        if callee in INERT_UNTIL_ENTERED and _is_dropped(call):
            message = f"{callee}() does nothing here: the context is never entered"
            yield Hit(call, Advice(message, _use_with(callee, call.node)))
        elif entered != callee and entered in SELF_UNDOING and (made := _temporary(call)):
            message = f"{entered}() ends at once here: nothing keeps the context alive"
            yield Hit(call, Advice(message, _use_with(entered, made)))
    for joined in module.outline.joined if module.outline.complete else ():
        if hit := _never_entered(module, joined):
            yield hit
    for scope in module.outline.definitions:
        if scope.decorators and isinstance(scope.node, n.FuncDef) and scope.node.is_coroutine:
            yield from _around_coroutine(module, scope)


def _around_coroutine(module: Module, function: Namespace) -> Iterator[Hit]:
    """torch's decorators cover the call that makes a coroutine. torchguard's cover its run."""
    outer = function.parent or function
    for decorator in reversed(function.decorators):
        context = module.name_of(decorator, outer).removesuffix("()")
        if context in CONTEXTS and not context.startswith("torchguard."):
            span = (decorator.line, decorator.end_line or decorator.line)
            message = f'{context}() does nothing on an "async def": it ends before the body runs'
            given = "..." if isinstance(decorator, n.CallExpr) and decorator.args else ""
            fix = f'Use "with {context}({given}):" in the body, around code that does not await'
            site = Site(decorator, Context(outer, outer), span)
            yield Hit(site, Advice(message, fix), repairable=False)
        elif context not in CONTEXTS and last_name(decorator) not in _STILL_ASYNC:
            return  # It may run the coroutine to its end, inside the contexts above it.


def _is_dropped(call: Call) -> bool:
    """A lambda returns its value, and a test may call only to see the arguments refused."""
    tested = any(last_name(manager).startswith(_EXPECTING) for manager in call.context.managers)
    return call.discarded and not tested and not isinstance(call.function.node, n.LambdaExpr)


def _temporary(call: Call) -> n.CallExpr | None:
    callee = call.node.callee
    made = callee.expr if isinstance(callee, n.MemberExpr) else None
    return made if isinstance(made, n.CallExpr) else None


def _use_with(context: str, call: n.CallExpr) -> str:
    return f'Put the code that it is meant for inside "with {context}({"..." * bool(call.args)}):"'


def _never_entered(module: Module, joined: BooleanWithItem) -> Hit | None:
    op, operands = joined.node.op, [joined.node.left, joined.node.right]
    while isinstance(last := operands[-1], n.OpExpr) and last.op == op:
        operands[-1:] = [last.left, last.right]
    # Before `or`, a variable may be None, and then what follows is its fallback.
    for operand in operands[:-1]:
        context = module.name_of(operand, joined).removesuffix("()")
        if context in CONTEXTS and (op == "and" or isinstance(operand, n.CallExpr)):
            lost = f"{context}() is" if op == "and" else f"what follows {context}() is"
            only = f'"with a {op} b" enters only {"b" if op == "and" else "a"}'
            fix = 'Separate the contexts with commas: "with a, b:"'
            named = {module.name_of(o, joined).removesuffix("()") for o in operands[:-1]}
            words = Advice(f"{only}: {lost} never entered", fix)
            return Hit(joined, words, repairable=named <= CONTEXTS)
    # With a call for a condition, the statement would fail whenever that is false.
    entered = module.name_of(operands[-1], joined).removesuffix("()")
    if op == "and" and entered in CONTEXTS and isinstance(first := operands[0], n.CallExpr):
        lost = f"the result of {last_name(first)}() is never entered"
        fix = 'If it is a context, separate the two with a comma: "with a, b:"'
        return Hit(joined, Advice(f'"with a and b" enters only b: {lost}', fix), repairable=False)
    return None
