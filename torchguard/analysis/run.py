"""Runs every enabled static check on one module. The checks need no inferred types.

For each module call `outline_module` and `summarize`; give the summaries to a `Project`; then call
`check_module`. Inline comments are a step of their own: see `silencing.silencing_line`.
"""

from collections.abc import Iterator

from torchguard.analysis.checks import CALLS, CHECKS, HOLDERS, NEEDS
from torchguard.analysis.diagnostics import Diagnostic
from torchguard.analysis.project.import_graph import Project
from torchguard.analysis.project.lookup import Lookup
from torchguard.analysis.project.summary import ModuleSummary
from torchguard.analysis.silencing import AllowBlocks
from torchguard.analysis.state.module import Module
from torchguard.analysis.tree.outline import Outline
from torchguard.analysis.tree.prefilter import FUNCTIONS, names_a_setter
from torchguard.analysis.tree.walk import outline_module
from torchguard.model.config import Config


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
    allow_blocks = AllowBlocks(module)
    diagnostics = [
        hit.diagnose(rule)
        for (rule, site), hit in found.items()
        if not any((higher, site) in found for higher in NEEDS[rule].outranked_by)
        and not allow_blocks.allows(site, rule)
    ]
    return sorted(diagnostics, key=lambda d: (d.line, d.column, d.rule))


def _uses_foreign_alias(outline: Outline, project: Project) -> bool:
    """Whether the text names a setter or a seeding helper that another module has renamed."""
    for name, summary in project.unvisited(outline.name):
        if not summary.installed:
            project.alias_words.update(alias_words(project, name, summary))
    return any(word in outline.source for word in project.alias_words)


def alias_words(project: Project, name: str, summary: ModuleSummary) -> Iterator[str]:
    """The names under which a module exports something that the checks look for."""
    lookup = Lookup(project, name)
    for alias, target in summary.aliases.items():
        sets = target in FUNCTIONS or (
            names_a_setter(target) and lookup.actions(target) & FUNCTIONS
        )
        word, named = alias.rpartition(".")[2], target.removesuffix("()")
        if sets or named in HOLDERS or (named in CALLS and word != named.rpartition(".")[2]):
            yield word
    for class_, declared in summary.classes.items():
        if declared.bases and lookup.shuffler(f"{name}.{class_}"):
            yield class_.rpartition(".")[2]
    for function, facts in summary.functions.items():
        if facts.forwards and lookup.actions(f"{name}.{function}", forwarded=True) & FUNCTIONS:
            yield function.rpartition(".")[2]
