"""Writes the files that are derived from torchguard/model.

To derive another, add a function to GENERATORS. A test fails while one is stale.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any, cast

from tools.stub_switches import stub_files
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch
from torchguard.model.rules.explanations import (
    Example,
    at_run_time,
    explanation,
    explanations,
    under_mypy,
    where_found,
)
from torchguard.model.rules.registry import Rule

ROOT = Path(__file__).resolve().parent.parent
BANNER = "<!-- Written by tools/generate.py from torchguard/model. Do not edit. -->"

Files = Iterator[tuple[str, str]]
"""Each file's path from the root, and its text."""


def page(title: str, *blocks: str) -> str:
    return "\n\n".join((BANNER, f"# {title}", *blocks)) + "\n"


def table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def listing(example: Example) -> str:
    return "\n\n".join(f"```python\n# {name}\n{source}```" for name, source in example.items())


def rule_page(rule: Rule) -> str:
    text = explanation(rule.id)
    return page(
        rule.id,
        f"{rule.summary}.",
        where_found(rule),
        f"## What it catches\n\n{text.what}",
        f"## Why it matters\n\n{text.why}",
        "## What it leaves alone",
        bullets(text.leaves_alone),
        *(["## Limits", bullets(text.limits)] if text.limits else []),
        f"## Wrong\n\n{listing(text.bad)}",
        f"## Right\n\n{listing(text.good)}",
        "## Making an exception",
        f"End the line with `# torchguard: ignore[{rule.id}]`, or turn the rule off for a file or"
        " the project in the [configuration](../configuration.md).",
    )


def declared_rules() -> list[Rule]:
    """From the texts, since the registry shows a new rule only after this run."""
    rows = ((id_, t.static, t.runtime, t.summary) for id_, t in explanations().items())
    return [Rule(*cast(Any, row)) for row in rows]


def rule_table() -> Files:
    lines = [
        '"""Written by tools/generate.py from texts/, which take too long to parse at start-up."""',
        "",
        "from typing import Final",
        "",
        "ROWS: Final = (",
        *(f"    {astuple(rule)!r}," for rule in declared_rules()),
        ")",
    ]
    yield "torchguard/model/rules/table.py", "\n".join(lines) + "\n"


def rule_pages() -> Files:
    rows = (
        [f"[`{rule.id}`]({rule.id}.md)", rule.summary, under_mypy(rule), at_run_time(rule)]
        for rule in declared_rules()
    )
    index = page(
        "Rules",
        "A rule has the same id and configuration under mypy, at run time and in reports."
        " `torchguard explain RULE` prints its page. One mistake gets one finding: `frozen-flag`"
        " and `partial-seed` come before `import-side-effect`, which comes before `unscoped-flag`"
        " and `global-reseed`; `flags-disables-backend` comes before `flags-resets-others`.",
        table(["rule", "what it catches", "under mypy", "at run time"], rows),
    )
    yield "docs/rules/README.md", index
    for rule in declared_rules():
        yield f"docs/rules/{rule.id}.md", rule_page(rule)


def switch_row(switch: Switch) -> list[str]:
    choices = ", ".join(f"`{switch.as_code(choice)}`" for choice in switch.choices)
    values = choices or {"count": "a whole number", "device": "a device or its name"}[switch.kind]
    default = "by build" if switch.default is None else f"`{switch.as_code(switch.default)}`"
    return [
        f"`{switch.name}`{'*' if switch.freezable else ''}",
        f"`{switch.spelling}`",
        switch.effect,
        default if set(switch.choices) == {False, True} else f"{default} ({values})",
    ]


def switch_page() -> Files:
    text = page(
        "Flags",
        "The process-wide flags of torch that torchguard knows. The keyword is what"
        " `torchguard.flags`, `torchguard.set_flags` and the `flags` table of the"
        " [configuration](configuration.md) take. A flag is a boolean unless its values are"
        " listed. A star marks it as freezable: assigning it raises after"
        " `torch.backends.disable_global_flags()`.",
        table(
            ["keyword", "in torch", "changes", "default (values)"],
            map(switch_row, SWITCHES.values()),
        ),
    )
    yield "docs/switches.md", text


def keyword_type(switch: Switch) -> str:
    if switch.kind in ("count", "device"):
        return {"count": "int", "device": "torch.device | str | int | None"}[switch.kind]
    words = ", ".join(f'"{choice}"' for choice in switch.choices if isinstance(choice, str))
    kinds = {
        "torch.dtype": switch.kind == "dtype",
        "bool": True in switch.choices,
        "tuple[bool, bool]": (False, False) in switch.choices,
        f"Literal[{words}]": bool(words),
    }
    return " | ".join(kind for kind, applies in kinds.items() if applies)


def api_keywords() -> Files:
    lines = [
        '"""The keywords of `flags` and `set_flags`. Written by tools/generate.py; do not edit."""',
        "",
        "from typing import Literal, TypedDict",
        "",
        "import torch",
        "",
        "",
        "class Flags(TypedDict, total=False):",
        *(f"    {switch.name}: {keyword_type(switch)}" for switch in SWITCHES.values()),
    ]
    yield "torchguard/torch_state/keywords.py", "\n".join(lines) + "\n"


def stubs() -> Files:
    return stub_files(ROOT)


GENERATORS: list[Callable[[], Files]] = [rule_table, rule_pages, switch_page, api_keywords, stubs]


def generated() -> dict[Path, str]:
    return {ROOT / name: text for generator in GENERATORS for name, text in generator()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", newline="\n")
