"""Rewrites a program without changing what it does: other names, line breaks and comments."""

import ast
import io
import re
import tokenize

NAMES = [
    "seed", "SEED", "random_state", "rng", "default_generator", "set_state", "epoch", "step",
    "deterministic", "benchmark", "trainer", "name", "path", "saved", "old", "mock", "x", "_q",
]  # fmt: skip
COMMENTS = [
    "torch.default_generator.set_state(state)",
    "torch.manual_seed(0); torch.randn(3); generator.seed()",
    "with torch.random.fork_rng(), torchguard.seeded(0), torch.no_grad():",
    "finally: torch.backends.cudnn.benchmark = old",
    'if __name__ == "__main__": argparse',
    "import torchguard.enforce, torch.testing._internal.common_utils",
    "global seed; sampler.set_epoch(epoch); generator=hash(name)",
    "class Other: ) ] '''",
]


def respelt(source, dice):
    return _with_breaks_and_comments(_renamed(source, dice), dice)


def statement_at(source, line):
    """The position of the innermost statement that holds a line. Respelling keeps it."""
    statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    return max(n for n, node in enumerate(statements) if node.lineno <= line <= node.end_lineno)


def _renamed(source, dice):
    """Variables, parameters and the attributes that a class gives its instances."""
    nodes = list(ast.walk(ast.parse(source)))
    own = [n for n in nodes if isinstance(n, ast.Attribute) and ast.unparse(n.value) == "self"]
    uses = [(n.lineno, n.col_offset, n.id) for n in nodes if isinstance(n, ast.Name)]
    uses += [(n.lineno, n.col_offset, n.arg) for n in nodes if isinstance(n, ast.arg)]
    bound = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    bound |= {n.arg for n in nodes if isinstance(n, ast.arg)}
    stored = {n.attr for n in own if isinstance(n.ctx, ast.Store)}
    uses = [use for use in uses if use[2] in bound]
    uses += [
        (n.end_lineno, n.end_col_offset - len(n.attr), n.attr) for n in own if n.attr in stored
    ]

    free = [name for name in NAMES if name not in re.findall(r"\w+", source)]
    new = dict(zip(sorted(bound | stored), dice.sample(free, len(bound | stored)), strict=True))
    lines = source.splitlines(keepends=True)
    for line, column, name in sorted(uses, reverse=True):
        text = lines[line - 1]
        lines[line - 1] = text[:column] + new[name] + text[column + len(name) :]
    return "".join(lines)


def _with_breaks_and_comments(source, dice):
    insertions, depth = [], 0
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        is_operator = token.type == tokenize.OP
        depth += is_operator and (token.string in "([") - (token.string in ")]")
        comment = f"  # {dice.choice(COMMENTS)}"
        if is_operator and depth and token.string in "([,." and dice.random() < 0.6:
            insertions.append((token.end, dice.choice(["", comment]) + "\n" + " " * 12))
        elif token.type == tokenize.NEWLINE and dice.random() < 0.6:
            insertions.append((token.start, dice.choice(["", comment]) + "\n" + comment))
    lines = source.splitlines(keepends=True)
    for (line, column), text in reversed(insertions):
        lines[line - 1] = lines[line - 1][:column] + text + lines[line - 1][column:]
    return "".join(lines)
