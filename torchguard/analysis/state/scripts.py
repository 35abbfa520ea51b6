"""Whether a module is a script that is run, or a library that is imported."""

import os
import re

from torchguard.analysis.project.launcher_names import PARSERS, PARSING_METHODS
from torchguard.analysis.state.changes import changed_by
from torchguard.analysis.state.resolved import ResolvedModule
from torchguard.analysis.tree.outline import Call, Namespace
from torchguard.analysis.tree.prefilter import ENFORCE, FUNCTIONS, names_a_setter
from torchguard.analysis.tree.syntax import as_code, last_name
from torchguard.model.idioms import is_test_file

_SETTING = re.compile(
    r"(^|\.)_?(set|enable|disable)(_|[A-Z])\w*$|seed\w*$|(_|\b)log(ging|gers?)?(\.(add|remove)\w*)?$"
    r"|^(logging|warnings|os\.environ|sys\.path|sys\.set\w+|__all__|torch\.backends|torchguard)\b"
    r"|^(matplotlib\.(.*\.)?(use|rc\w*)|os\.putenv)\b|\.(addHandler|addFilter|load_dotenv)$"
)


def is_main_file(module: ResolvedModule) -> bool:
    return module.outline.name == "__main__" or module.path.endswith(
        (f"{os.sep}__main__.py", ".ipynb")
    )


def is_script(module: ResolvedModule, run_on_import: set[Namespace]) -> bool:
    """True also if it may be a script, and only the whole project could tell."""
    folder, name = os.path.split(module.path)
    if is_main_file(module):
        return True
    if name == "__init__.py" or is_test_file(module.path):
        return False
    has_sign = _has_sign(module, run_on_import)
    if has_sign and not os.path.isfile(os.path.join(folder, "__init__.py")):
        return True
    return (has_sign or _does_work(module)) and not module.project.is_imported()


def _has_sign(module: ResolvedModule, run_on_import: set[Namespace]) -> bool:
    outline = module.outline
    calls = [call for scope in (outline.top, *run_on_import) for call in module.calls_in[scope]]
    return (
        outline.has_main_guard
        or outline.has_top_level_loop
        or outline.source.startswith("#!")
        or any(ENFORCE in site.modules for site in outline.imports)
        or outline.reads_argv
        or "argv" in outline.top.mentions
        or any(module.callees[c] in PARSERS or last_name(c.node) in PARSING_METHODS for c in calls)
    )


def _does_work(module: ResolvedModule) -> bool:
    """Whether the top level calls anything but setters, or functions that only call those."""
    top = module.outline.top
    pending = [call for call in module.calls_in[top] if call.context.scope is top]
    entered = set()
    for call in pending:
        if not call.discarded or _is_setting(module, call):
            continue
        function = module.functions.get(module.callees[call])
        if function is None or not _changes_state(module, function):
            return True
        if function not in entered:
            entered.add(function)
            pending += module.calls_in[function]
    return False


def _is_setting(module: ResolvedModule, call: Call) -> bool:
    callee = module.callees[call]
    if callee in FUNCTIONS or callee == "builtins.setattr" or changed_by([callee]):
        return True
    if module.seeds_from_argument(callee):
        # ``train(seed=0)`` seeds too. Its other calls show that it does more.
        return callee not in module.functions
    return any(map(_SETTING.search, (callee, as_code(call.node.callee), last_name(call.node))))


def _changes_state(module: ResolvedModule, function: Namespace) -> bool:
    actions = module.lookup.actions(module.names.of_definition(function))
    return any(names_a_setter(action) or _SETTING.search(action) for action in actions)
