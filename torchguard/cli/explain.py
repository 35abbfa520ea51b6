"""The ``torchguard explain`` command: prints a rule's documentation, or lists all rules."""

import argparse
import textwrap

from torchguard.cli.output import ExitStatus, show
from torchguard.model.rules.explanations import Example, explanation, where_found
from torchguard.model.rules.registry import RULES, Rule, known_rules

WIDTH = 88


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rule", metavar="RULE", nargs="?", help="a rule's id, as in a finding")


def run(options: argparse.Namespace) -> int:
    if options.rule is None:
        show(_overview())
    else:
        # People paste the id with the brackets that a finding puts around it.
        (rule,) = known_rules([options.rule.strip("[] ")])
        show(_page(RULES[rule]))
    return ExitStatus.CLEAN


def _overview() -> str:
    width = max(map(len, RULES))
    rows = "".join(f"{rule.id:{width}}  {rule.summary}\n" for rule in RULES.values())
    return f"{rows}\nFor more: torchguard explain RULE\n"


def _page(rule: Rule) -> str:
    text = explanation(rule.id)
    sections = {
        "What it catches": _fill(text.what),
        "Why it matters": _fill(text.why),
        "What it leaves alone": "\n".join(_fill(item, "- ") for item in text.leaves_alone),
        "Limits": "\n".join(_fill(item, "- ") for item in text.limits),
        "Wrong": _listing(text.bad),
        "Right": _listing(text.good),
    }
    body = (
        f"\n{title}\n{textwrap.indent(part, '  ')}\n" for title, part in sections.items() if part
    )
    return f"{rule.id}: {rule.summary}\n{where_found(rule)}\n{''.join(body)}"


def _fill(paragraph: str, bullet: str = "") -> str:
    return textwrap.fill(
        paragraph,
        WIDTH,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _listing(example: Example) -> str:
    return "\n\n".join(f"# {name}\n{source.rstrip()}" for name, source in example.items())
