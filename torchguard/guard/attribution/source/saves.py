"""Whether a function saves the old value of a switch somewhere that outlives the call."""

import ast
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torchguard.guard.attribution import live_objects
from torchguard.guard.attribution.frames import is_other_package
from torchguard.guard.attribution.live_objects import MISSING, is_a
from torchguard.guard.attribution.source.locations import (
    Location,
    end_of,
    locate_function,
    nodes_of,
    start_of,
)
from torchguard.guard.attribution.source.mentions import Mentions
from torchguard.guard.attribution.source.names import functions_named, look_up, qualify, split
from torchguard.guard.attribution.source.parsing import Function
from torchguard.guard.attribution.source.spellings import Spellings
from torchguard.model.verdict import Verdict

_ONLY_LOOKS = ast.JoinedStr | ast.BinOp | ast.stmt
_HANDS_OUT = ast.Return | ast.Yield | ast.Lambda | ast.arguments
_KEEP_NOTHING = ("builtins.", "logging.", "warnings.", "_warnings.")
_GET_BY_NAME = ("builtins.getattr", "operator.attrgetter", "operator.methodcaller")


@dataclass
class Saves:
    spellings: Spellings
    package: str
    """The writer's."""

    def before(self, where: Location, depth: int, *, result_is_dropped: bool = False) -> bool:
        """Before this line: in its function, or up to `depth` calls down from there."""
        body, own = where.body, set(nodes_of(where.body))
        parents = {child: node for node in ast.walk(body) for child in ast.iter_child_nodes(node)}
        shared = {n for s in own if isinstance(s, ast.Global | ast.Nonlocal) for n in s.names}
        pending = [n for n in own if _has_run(n, where) and self._reads(n, where, depth)]
        seen = set(pending)
        while pending:
            parent = parents.get(node := pending.pop())
            uses: list[ast.AST] = []
            if result_is_dropped and node in own and isinstance(parent, ast.Return):
                continue
            if node not in own or isinstance(parent, _HANDS_OUT):
                return True
            if isinstance(parent, ast.Expr) and isinstance(node, ast.Call):
                helpers = self._helpers(node, where, depth)
                if any(self.before(h, depth - 1, result_is_dropped=True) for h in helpers):
                    return True
            elif isinstance(parent, ast.Assign | ast.AnnAssign | ast.NamedExpr):
                targets = [t for t in ast.walk(parent) if type(getattr(t, "ctx", 0)) is ast.Store]
                names = {target.id for target in targets if isinstance(target, ast.Name)}
                stored = [t for t in targets if isinstance(t, ast.Attribute | ast.Subscript)]
                if names & shared or (stored and not self._sets(stored, where)):
                    return True
                uses = [n for n in parents if isinstance(n, ast.Name) and n.id in names]
                uses = [use for use in uses if use not in targets]
            elif isinstance(parent, ast.Call) and node is not parent.func:
                if self._may_keep_arguments(parent, where):
                    return True
                uses = [parent]
            elif parent and not isinstance(parent, _ONLY_LOOKS):
                uses = [] if node is getattr(parent, "test", None) else [parent]
            pending += set(uses) - seen
            seen.update(uses)
        return False

    def nearby(self, where: Location) -> bool:
        """In the function or class around this one. Or in its module, if it writes a variable."""
        homes: list[ast.AST] = [
            *list(where.functions())[1:],
            *filter(None, [where.enclosing_class]),
        ]
        homes += [] if constant_write(where) else [where.source.tree]
        functions = (f for home in homes for f in _functions_in(home, where))
        return any(self.before(f, 0) for f in functions if f.body is not where.function)

    def is_restored_at(self, where: Location) -> bool:
        """As by a snapshot's `restore`, which neither reads the switch nor chooses the value."""
        reads = any(self._reads(node, where, 0) for node in nodes_of(where.body))
        return not reads and not constant_write(where) and self.nearby(where)

    def _reads(self, node: ast.AST, where: Location, depth: int) -> bool:
        spellings = self.spellings
        if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
            found = look_up(node, where)
            if found.value is MISSING:
                return not spellings.attributes.isdisjoint(_through_aliases(node, where))
            if found.dotted in spellings.attributes or found.dotted in spellings.getters:
                return True
            return not found.rest and any(
                map(spellings.is_getter, live_objects.flattened(found.value))
            )
        if not isinstance(node, ast.Call):
            return False
        if qualify(node.func, where) in _GET_BY_NAME:
            return self._gets_by_name(node.args[:2], where)
        return any(self.before(helper, depth - 1) for helper in self._helpers(node, where, depth))

    def _gets_by_name(self, arguments: list[ast.expr], where: Location) -> bool:
        if not arguments:
            return False
        *holders, name = arguments
        names = [qualify(h, where) or "" for h in holders]
        is_torchs = all(holder.startswith("torch") for holder in names)
        if not isinstance(name, ast.Constant):
            return is_torchs or look_up(holders[0], where).value is MISSING
        last = "." + str(name.value).rpartition(".")[2]
        readers = self.spellings.attributes | self.spellings.getters
        return is_torchs and any(reader.endswith(last) for reader in readers)

    def _helpers(self, call: ast.Call, where: Location, depth: int) -> Iterator[Location]:
        """The program's own functions that this call has run and left."""
        for function in functions_named(call.func, where) if depth else ():
            is_own = not is_other_package(function.__globals__, self.package)
            if is_own and call not in where.chain and (body := locate_function(function)):
                yield body

    def _may_keep_arguments(self, call: ast.Call, where: Location) -> bool:
        """Not if it only prints or converts them, or sets the switch with them there and then."""
        callee = look_up(call.func, where)
        if (callee.dotted or "").startswith(_KEEP_NOTHING) or is_a(callee.value, logging.Logger):
            return False
        is_text = is_a(callee.value, str) or isinstance(
            getattr(call.func, "value", 0), ast.Constant
        )
        is_function = callee.dotted is not None and not is_a(callee.value, type)
        return not (is_text or (is_function and self._sets([call.func], where)))

    def _sets(self, nodes: Iterable[ast.AST], where: Location) -> bool:
        mentions = Mentions(self.spellings, self.package).add_code(nodes, where)
        return mentions.verdict() is Verdict.RESTORED


def constant_write(where: Location) -> ast.AST | None:
    """The call or assignment at this place, if it sets the same value whenever it runs."""
    write = where.chain[-1] if isinstance(where.chain[-1], ast.Call) else where.statement
    if isinstance(write, ast.Call):
        values = [*write.args, *(keyword.value for keyword in write.keywords)]
    elif isinstance(write, ast.Assign):
        values = [write.value]
    else:
        return None
    names = (qualify(value, where) or "" for value in values if not isinstance(value, ast.Constant))
    return write if all(name.startswith("torch.") for name in names) else None


def _through_aliases(node: ast.AST, where: Location) -> Iterator[str]:
    """The full names of ``b.benchmark``, in a function that has ``b = torch.backends.cudnn``."""
    root, path = split(node)
    for other in nodes_of(where.body) if path and isinstance(root, ast.Name) else ():
        match other:
            case ast.Assign(targets=[ast.Name(id=name)]) if name == getattr(root, "id", None):
                yield ".".join((qualify(other.value, where) or "", *path))


def _has_run(node: ast.AST, where: Location) -> bool:
    """Whether it may have seen the old value. In a loop, a later read is before the next write."""
    inside = where.chain[where.chain.index(where.body) + 1 :]
    if not inside or any(isinstance(n, ast.For | ast.AsyncFor | ast.While) for n in inside):
        return True
    return where.statement not in inside or start_of(node) < end_of(where.statement)


def _functions_in(home: ast.AST, where: Location) -> Iterator[Location]:
    around = where.up_to(home)
    if isinstance(home, Function | ast.Module):
        yield around
    yield from (around.below(node) for node in nodes_of(home) if isinstance(node, Function))
