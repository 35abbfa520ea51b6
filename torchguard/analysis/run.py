"""The checks, apart from whatever drives them. They need no inferred types.

For each module call `outline_module` and `summarize`; give the summaries to a `Project`; then call
`check_module`. Inline comments are a step of their own: see `ignores.silencing_line`.
"""

from collections.abc import Iterator

from torchguard.analysis.checks import CHECKS, OUTRANKED_BY
from torchguard.analysis.diagnostics import Diagnostic, diagnose
from torchguard.analysis.project.graph import Project
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.project.summary import Summary
from torchguard.analysis.silencing import allowed
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Outline
from torchguard.analysis.tree.prefilter import FUNCTIONS, sounds_relevant
from torchguard.analysis.tree.walk import outline_module
from torchguard.model.config import Config
from torchguard.model.pytorch.contexts import CONTEXTS
from torchguard.model.pytorch.loaders import GENERATOR_POSITIONS
from torchguard.model.pytorch.misspellings import HOLDERS


def check_module(outline: Outline, project: Project, config: Config) -> list[Diagnostic]:
    """The findings in one module, in the order of its source."""
    rules = config.static_rules_for(outline.tree.path)
    if not rules:
        return []
    if not outline.complete and _uses_foreign_alias(outline, project):
        outline = outline_module(outline.tree, outline.source, complete=True)
    module = Module(outline, project, config)
    found = {
        (rule, hit.site): hit for rule in CHECKS if rule in rules for hit in CHECKS[rule](module)
    }
    diagnostics = [
        diagnose(rule, site, hit.advice, hit.related)
        for (rule, site), hit in found.items()
        if not any((higher, site) in found for higher in OUTRANKED_BY.get(rule, ()))
        and not allowed(module, site, rule)
    ]
    return sorted(diagnostics, key=lambda d: (d.line, d.column, d.rule))


def _uses_foreign_alias(outline: Outline, project: Project) -> bool:
    """Whether the text names a setter or a seeding helper that another module has renamed."""
    for name, summary in project.unsurveyed(outline.name):
        if not summary.installed:
            project.alias_words.update(alias_words(project, name, summary))
    return any(word in outline.source for word in project.alias_words)


def alias_words(project: Project, name: str, summary: Summary) -> Iterator[str]:
    """The names under which a module offers something that the checks look for."""
    lookup = Lookup(project, name)
    for alias, target in summary.aliases.items():
        sets = target in FUNCTIONS or (sounds_relevant(target) and lookup.acts(target) & FUNCTIONS)
        if sets or (target.startswith("torch") and _hides(alias, target.removesuffix("()"))):
            yield alias.rpartition(".")[2]
    for class_, declared in summary.classes.items():
        if declared.bases and lookup.drawer(f"{name}.{class_}"):
            yield class_.rpartition(".")[2]
    for function, facts in summary.functions.items():
        if facts.forwards and lookup.acts(f"{name}.{function}", forwarded=True) & FUNCTIONS:
            yield function.rpartition(".")[2]


def _hides(alias: str, target: str) -> bool:
    """Whether code may use `target` as `alias` without a word that has its bodies walked."""
    renamed = alias.rpartition(".")[2] != target.rpartition(".")[2]
    return target in HOLDERS or (renamed and (target in CONTEXTS or target in GENERATOR_POSITIONS))
