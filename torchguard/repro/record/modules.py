"""The modules that are alive, and the names that a user knows them and their tensors by."""

import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from torchguard.guard.hooks.patcher import Patcher
from torchguard.torch_state.private import calls, is_compiling, native
from torchguard.torch_state.private.modules import COPY_MODULE


def tree_of(root: Module) -> Iterator[tuple[str, Module]]:
    """As `named_modules`, without the wrappers' prefixes, at any depth."""
    waiting, seen = [("", root)], set()
    while waiting:
        path, module = waiting.pop()
        if id(module) not in seen:
            seen.add(id(module))
            yield path, module
            waiting += [(_dotted(path, n), child) for n, child in calls.children_of(module)[::-1]]


def is_model(module: Module) -> bool:
    """A transform, a loss or a metric is a module too, but has no weights."""
    return any(calls.holds_weights(each) for _, each in tree_of(module))


class LiveModules:
    """Also those that are never called, as an average of the weights may not be."""

    def __init__(self, patcher: Patcher) -> None:
        self._modules: weakref.WeakValueDictionary[int, Module] = weakref.WeakValueDictionary()
        self._names: dict[int, tuple[weakref.ref[Module], str, str]] = {}
        """By id: the module, its path, and the name of the outermost module that holds it."""
        self._titles: Counter[str] = Counter()
        calls.on_registration(self._registering)
        patcher.surround(COPY_MODULE, after=lambda _, __, module, *a, **k: self._note(module))

    def all(self) -> list[Module]:
        return [module for held in self._modules.valuerefs() if (module := held()) is not None]

    def name_of(self, module: Module, *, titled: bool = True) -> str:
        """The path in the first model that was called. In others, it begins with their class."""
        known = self._names.get(id(module))
        if known is None or known[0]() is not module:
            self._name_tree(self._outermost(module))
            known = self._names[id(module)]
        return known[1] or known[2] * titled

    def names_of(self, tensors: Sequence[Tensor]) -> list[str]:
        """One that no module holds is named by its shape."""
        wanted, names = set(map(id, tensors)), dict[int, str]()
        for module in self.all():
            for name, tensor, _ in calls.state_of(module):
                if id(tensor) in wanted and id(tensor) not in names:
                    self.name_of(module)
                    names[id(tensor)] = _dotted(self._names[id(module)][1], name)
        with native.DisableTorchFunction():
            return [names.get(id(t)) or f"a tensor of shape {list(t.shape)}" for t in tensors]

    def _registering(self, module: Module, name: str, member: Any) -> None:
        if not is_compiling():
            self._note(module)

    def _note(self, module: Module) -> None:
        self._modules[id(module)] = module

    def _outermost(self, module: Module) -> Module:
        parents = {id(child): each for each in self.all() for _, child in calls.children_of(each)}
        while id(module) in parents:
            module = parents.pop(id(module))
        return module

    def _name_tree(self, root: Module) -> None:
        self._names = {key: known for key, known in self._names.items() if known[0]() is not None}
        tree = list(tree_of(root))
        innermost = [module for path, module in tree if not path][-1]
        if known := self._names.get(id(innermost)):  # It has been wrapped, or has grown.
            _, prefix, title = known
        else:
            self._titles[kind := type(innermost).__name__] += 1
            title = kind if self._titles[kind] == 1 else f"{kind}#{self._titles[kind]}"
            is_first = not any(
                calls.holds_weights(m) for r, *_ in self._names.values() if (m := r()) is not None
            )
            prefix = "" if is_first else title
        for path, module in tree:
            self._note(module)
            self._names.setdefault(id(module), (weakref.ref(module), _dotted(prefix, path), title))


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path and name else path or name
