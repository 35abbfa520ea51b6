"""The last name of a dotted expression in Python's own syntax tree."""

import ast


def last_word(node: ast.AST) -> str:
    """The ``c`` of ``a.b.c``, ``c`` or ``a.c(...)``."""
    node = node.func if isinstance(node, ast.Call) else node
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")
