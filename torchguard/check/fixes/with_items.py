"""``--fix``: rewrites ``with a and b:`` as ``with a, b:``."""

import ast
import re
from contextlib import suppress
from itertools import pairwise

from torchguard.check.fixes.codebase import Codebase
from torchguard.check.fixes.document import Document, Edit, Unsafe, insertion
from torchguard.model.findings import Finding


def repair(document: Document, finding: Finding, codebase: Codebase) -> list[Edit]:
    for item in _items(document):
        chain = item.context_expr
        if not isinstance(chain, ast.BoolOp) or not document.holds(chain, finding):
            continue
        if not isinstance(chain.op, ast.And):
            raise Unsafe('"or" may be meant to choose one context')
        if not finding.repairable or not all(isinstance(v, ast.Call) for v in chain.values):
            raise Unsafe("an operand may be a condition, which cannot be entered")
        commas = [e for pair in pairwise(chain.values) for e in _comma_between(document, *pair)]
        if not _adds_items(document, commas, len(chain.values) - 1):
            raise Unsafe("inside these parentheses, commas would make a tuple")
        return commas
    return []


def _items(document: Document) -> list[ast.withitem]:
    return [node for node in ast.walk(document.tree) if isinstance(node, ast.withitem)]


def _comma_between(document: Document, left: ast.expr, right: ast.expr) -> list[Edit]:
    start = document.end(left)
    gap = document.text[start : document.start(right)]
    code = re.sub(r"#[^\r\n]*", lambda comment: "#" * len(comment[0]), gap)
    word = code.index("and")
    comma = code.rfind(")", 0, word) + 1
    if not code[comma:word].strip(" \t"):
        return [Edit(start + comma, start + word + len("and"), ",")]
    # The word begins its line, so the comma goes on the line before.
    rest = code[word + len("and") :].lstrip(" \t")
    return [insertion(start + comma, ","), Edit(start + word, start + len(code) - len(rest), "")]


def _adds_items(document: Document, edits: list[Edit], count: int) -> bool:
    """Inside some parentheses, commas would make a tuple."""
    with suppress(SyntaxError):
        return len(_items(Document(document.edited(edits)))) == len(_items(document)) + count
    return False
