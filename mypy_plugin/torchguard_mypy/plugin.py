"""The mypy plugin. It only dispatches, and makes sure that mypy did call it.

No hook fires for a write to a module's variable, or inside an unannotated function. So each module
is outlined as its semantic analysis starts, and gets a marker call whose hook runs the checks.
"""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from mypy.errors import CompileError
from mypy.nodes import MypyFile
from mypy.options import Options
from mypy.plugin import AnalyzeTypeContext, FunctionContext, Plugin, ReportConfigContext
from mypy.types import Type

import torchguard_mypy.error_codes  # noqa: F401 (for --disable-error-code)
from torchguard.analysis.cache_inputs import source_digest
from torchguard.analysis.tree.syntax import MARKER
from torchguard_mypy import daemon, error_messages, internals
from torchguard_mypy.cache_keys import CacheKeys, is_checked

if TYPE_CHECKING:
    from torchguard_mypy.driver import Driver

_FOLDER = os.path.dirname(__file__)  # Of a plugin's source, mypy watches only the entry file.
_LOW_PRIORITY = 20  # That of an import inside a function.


class TorchguardPlugin(Plugin):
    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._trees: dict[str, MypyFile] = {}
        self._keys = CacheKeys()
        self._driver: Driver | None = None
        self._breakage: str | None = None
        """What failed in mypy's internals. Raised from a hook, it would be an INTERNAL ERROR."""

    def set_modules(self, modules: dict[str, MypyFile]) -> None:
        super().set_modules(modules)
        self._trees = modules
        if self.options.fine_grained_incremental:
            try:
                daemon.before_each_check(self._is_current)
            except Exception as error:
                raise error_messages.incompatible(error_messages.cause(error)) from None

    def report_config_data(self, ctx: ReportConfigContext) -> Any:
        if not ctx.is_check:
            self._require_checked(ctx.id, ctx.path)
        if not is_checked(ctx.id, ctx.path):
            return source_digest(_FOLDER)
        return [source_digest(_FOLDER), self._keys.key(ctx.id, ctx.path)]

    def get_additional_deps(self, file: MypyFile) -> list[tuple[int, str, int]]:
        name, path = file.fullname, file.path
        if not is_checked(name, path):
            return []
        if isinstance(problem := self._keys.key(name, path), str):
            raise CompileError([f"torchguard: error: {problem}"], module_with_blocker=name)
        return [(_LOW_PRIORITY, p, -1) for p in self._keys.loaded_parents(name, path)]

    def get_additional_indirect_deps(self, file: MypyFile) -> set[str]:
        """mypy 2.4 and later call this after checking a module, even if they write no cache."""
        self._require_checked(file.fullname, file.path)
        return set()

    def get_type_analyze_hook(self, fullname: str) -> Callable[[AnalyzeTypeContext], Type] | None:
        # mypy looks this up for `__name__`, before anything else in a module. It is claimed only
        # once, since a claim shuts other plugins out.
        if fullname == "builtins.str" and not self._breakage:
            if self._driver is None:
                return self._reach_analyzer
            try:
                self._driver.begin_module()
            except Exception as error:
                self._breakage = error_messages.cause(error)
        return None

    def get_function_hook(self, fullname: str) -> Callable[[FunctionContext], Type] | None:
        return self._check if fullname.endswith(MARKER) else None

    def _reach_analyzer(self, ctx: AnalyzeTypeContext) -> Type:
        try:
            # A run that finds everything in its cache never loads the checks.
            from torchguard_mypy.driver import Driver

            if not self._trees:
                raise LookupError("no table of modules was handed over")
            analyzer = internals.Analyzer(ctx)
            self._driver = Driver(analyzer, self._trees, self.options, self._keys)
            self._driver.begin_module()
        except Exception as error:
            self._breakage = error_messages.cause(error)
        return ctx.api.named_type("builtins.str", [])

    def _check(self, ctx: FunctionContext) -> Type:
        try:
            assert self._driver
            self._driver.finish_module(ctx.api)
        except Exception as error:
            self._breakage = error_messages.cause(error)
        return ctx.default_return_type

    def _require_checked(self, module: str, path: str) -> None:
        """Stops mypy before it can cache, or call clean, a module that the checks never saw."""
        if self._breakage:
            raise error_messages.incompatible(self._breakage)
        if self.options.semantic_analysis_only or not is_checked(module, path):
            return
        if module not in self._trees or internals.DIGEST not in self._trees[module].names:
            raise error_messages.incompatible(f"it did not call the plugin's hooks for {path}")

    def _is_current(self) -> bool:
        if self._driver:
            self._driver.forget()  # No hook tells of a deleted module.
        return not self._breakage and self._keys.refresh()
