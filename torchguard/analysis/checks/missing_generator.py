"""Static check: a shuffling DataLoader, sampler or ``random_split`` has no ``generator=``."""

from collections.abc import Iterator

from mypy import nodes as n

from torchguard.analysis.diagnostics import Hit, Needs
from torchguard.analysis.state.module import Module
from torchguard.analysis.torch_facts.loaders import GENERATOR_POSITIONS, SHUFFLE_POSITION
from torchguard.analysis.tree.names import assigned_value
from torchguard.analysis.tree.outline import Call
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking
from torchguard.model.rules import advice

NEEDS = Needs(calls=GENERATOR_POSITIONS)


def check(module: Module) -> Iterator[Hit]:
    for call in module.callees:
        node = call.node
        shuffler = _shuffler(module, call)
        if shuffler is None or has_unpacking(node):
            continue
        generator = argument(node, GENERATOR_POSITIONS[shuffler], "generator")
        if generator and as_code(generator) != "None":
            continue
        name = shuffler.rpartition(".")[2]
        shuffle = argument(node, SHUFFLE_POSITION, "shuffle")
        shuffles = as_code(assigned_value(shuffle, call.context.scope, module.outline)) in (
            "True",
            "1",
        )
        if shuffles or name != "DataLoader":
            yield Hit(call, advice.missing_generator(name))


def _shuffler(module: Module, call: Call) -> str | None:
    """The class or function of torch that gets the arguments of `call`."""
    callee, owner = call.node.callee, call.function.owner_class
    if isinstance(callee, n.SuperExpr) and callee.name == "__init__" and owner:
        facts = module.lookup.class_(module.names.of_definition(owner))
        name = module.lookup.resolve(facts.bases[0]) if facts and facts.bases else ""
    elif isinstance(callee, n.IndexExpr):
        name = module.name_of(callee.base, call)
    else:
        name = module.callees[call]
    return module.lookup.shuffler(name)
