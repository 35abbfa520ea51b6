"""A rule as SARIF describes it."""

from collections.abc import Iterator
from typing import Any

from torchguard.model.rules.explanations import explanation, where_found
from torchguard.model.rules.registry import RULES
from torchguard.report.printable import printable


def descriptor(rule_id: str) -> dict[str, Any]:
    if rule_id not in RULES:
        words = {"text": "A rule that this version of torchguard does not know"}
        texts = dict.fromkeys(("shortDescription", "fullDescription", "help"), words)
        return {"id": printable(rule_id), **texts}
    rule = RULES[rule_id]
    only_warns = rule.static is None and rule.runtime == "warn"
    return {
        "id": rule.id,
        "name": rule.id.title().replace("-", ""),
        "shortDescription": {"text": rule.summary},
        "fullDescription": {"text": explanation(rule.id).what},
        "help": {
            "text": "\n\n".join(_help(rule.id, markdown=False)),
            "markdown": "\n\n".join(_help(rule.id, markdown=True)),
        },
        "defaultConfiguration": {"level": "warning" if only_warns else "error"},
        "properties": {"tags": ["correctness", "pytorch"]},
    }


def _help(rule_id: str, *, markdown: bool) -> Iterator[str]:
    text = explanation(rule_id)
    heading = "## {}" if markdown else "{}:"
    yield from (text.what, text.why, where_found(RULES[rule_id]))
    if text.leaves_alone:
        yield heading.format("Left alone")
        yield "\n".join(f"- {case}" for case in text.leaves_alone)
    for title, example in (("Wrong", text.bad), ("Right", text.good)):
        yield heading.format(title)
        for name, source in example.items():
            code = f"# {name}\n{source.strip()}"
            yield f"```python\n{code}\n```" if markdown else code
