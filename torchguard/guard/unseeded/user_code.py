"""Finds draws and generators in the user's modules, and asks whether training depends on them."""

import ast
from collections.abc import Iterator
from copy import copy
from itertools import islice, pairwise

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.call_sites import CodeSite
from torchguard.guard.attribution.notebook_cells import path_of
from torchguard.guard.attribution.source.bytecode import user_modules
from torchguard.guard.attribution.source.parsing import ParsedSource, source_in
from torchguard.guard.unseeded.data_flow import Flow
from torchguard.guard.unseeded.variables import called_name
from torchguard.model.findings import Place

_FILE_LIMIT = 48
_LINE_LIMIT = 12_000
_RESTORERS = frozenset({"seed", "manual_seed", "setstate", "set_state"})
_NO_DRAWS = _RESTORERS | {"getstate", "get_state", "default_rng", "get_bit_generator"}
_TORCH_DRAWS = ("rand", "normal", "bernoulli", "multinomial", "dropout", "Dropout")
_LAYERS = ("Linear", "Conv", "Embedding", "LSTM", "GRU", "Transformer", "Multihead")
_LOADS_WEIGHTS = frozenset({"load_state_dict", "from_pretrained", "broadcast"})


class UserCode:
    def __init__(self, nearest: list[CodeSite]) -> None:
        """In a large project, the files of `nearest` are the ones that are sure to be read."""
        self._sources: dict[str, ParsedSource] = {}
        files = [site.code.co_filename for site in nearest if not site.is_installed]
        files += [module["__file__"] for module in user_modules()]
        lines = 0
        for file in islice(dict.fromkeys(files), _FILE_LIMIT):
            if lines < _LINE_LIMIT and (source := source_in(file)):
                self._sources[file] = source
                lines += len(source.lines)
        self._flow = Flow([source.tree for source in self._sources.values()])
        self._variables = self._flow.variables
        calls = (node for node in self._variables.parents if isinstance(node, ast.Call))
        self._calls = {call: self._variables.dotted(call.func) for call in calls}

    def trains_on(self, author: Author, *, is_direct: bool) -> bool:
        """Whether training depends on the generator that the author's call made."""
        call = self._call_at(author.site)
        if call is None or not self._flow.reaches_training(call, needs_draw=not is_direct):
            return False
        # One class or helper may make a seeded generator for training, and this one for logging.
        sites = [site for site in author.callers if not site.is_installed]
        for inner, outer in pairwise(sites):
            made, user = self._call_at(inner), self._call_at(outer)
            is_returned = made and isinstance(self._variables.parents[made], ast.Return)
            if user and (is_returned or inner.code.co_name == "__init__"):
                if called_name(user) != "__init__" and not self._flow.reaches_training(user):
                    return False
            elif not any(site.code.co_name == "__init__" for site in (inner, outer)):
                break
        return True

    def keeps_in_attribute(self, site: CodeSite) -> bool:
        statement = (call := self._call_at(site)) and self._variables.nearest(call, ast.stmt)
        return any(
            isinstance(target, ast.Attribute) for target in getattr(statement, "targets", ())
        )

    def seeds(self, module: str, *, on_import: bool = False) -> bool:
        """Whether there is a call that seeds the global generator of `module`, or restores it."""
        names, parents = {f"{module}.{name}" for name in _RESTORERS}, self._variables.parents
        calls = (call for call, dotted in self._calls.items() if dotted in names)
        return any(not on_import or isinstance(parents[parents[c]], ast.Module) for c in calls)

    def training_draw(self, module: str) -> ast.Call | None:
        """A draw from the global generator of `module` that training depends on."""
        draws = self._torch_draws() if module == "torch" else self._draws(module)
        return next(filter(self._flow.reaches_training, draws), None)

    def randomised_generators(self) -> Iterator[ast.Call]:
        """Each `seed()` of a new torch.Generator. No hook can see it, so it must be sure to run."""
        parents = self._variables.parents
        for made, dotted in self._calls.items():
            if dotted != "torch.Generator" or not isinstance(given := parents[made], ast.Assign):
                continue
            setters = {f"{ast.unparse(given.targets[0])}.{name}" for name in _RESTORERS}
            calls = [c for c in self._calls if called_name(c) in _RESTORERS]
            match [call for call in calls if ast.unparse(call.func) in setters]:
                case [only] if called_name(only) == "seed":
                    is_sure = parents[self._variables.nearest(only, ast.stmt)] is parents[given]
                    if is_sure and self._flow.reaches_training(made):
                        yield only

    def author_of(self, call: ast.Call, stand_in: Author) -> Author:
        """That of a line which has long returned, and has no frame to make a site from."""
        tree = self._variables.nearest(call, ast.Module)
        file, source = next(item for item in self._sources.items() if item[1].tree is tree)
        site = copy(stand_in.site)
        vars(site).update(
            place=Place(path_of(file), call.lineno),
            text=source.line(call.lineno).strip(),
            ignored_rules=source.ignores.get(call.lineno, frozenset()),
            is_installed=False,
        )
        return Author([], [site])

    def _draws(self, module: str) -> Iterator[ast.Call]:
        for call, dotted in self._calls.items():
            home, _, name = dotted.rpartition(".")
            if home == module and name.islower() and name not in _NO_DRAWS:
                yield call

    def _torch_draws(self) -> Iterator[ast.Call]:
        loads = any(called_name(call) in _LOADS_WEIGHTS for call in self._calls)
        for call, dotted in self._calls.items():
            name = dotted.rpartition(".")[2]
            given = {keyword.arg: keyword.value for keyword in call.keywords}
            if not dotted.startswith("torch.") or "generator" in given:
                continue
            shuffles = getattr(given.get("shuffle"), "value", None) is True and name == "DataLoader"
            if shuffles or name.startswith(_TORCH_DRAWS if loads else _TORCH_DRAWS + _LAYERS):
                yield call

    def _call_at(self, site: CodeSite) -> ast.Call | None:
        source = self._sources.get(site.code.co_filename)
        if source is None or not source.is_source_of(site.code):
            return None
        _, line, _, column = site.span
        ending = (c for c in self._calls if (c.end_lineno, c.end_col_offset) == (line, column))
        return next(
            (c for c in ending if self._variables.nearest(c, ast.Module) is source.tree), None
        )
