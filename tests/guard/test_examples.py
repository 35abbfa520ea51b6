"""The examples of the rules that only a run can find."""

import pytest

from torchguard.model.rules.explanations import MARK, explanations
from torchguard.model.rules.registry import RULES


@pytest.mark.parametrize("rule", [rule.id for rule in RULES.values() if rule.static is None])
@pytest.mark.parametrize("kind", ["bad", "good"])
def test_exactly_the_marked_lines_are_reported(fresh, rule, kind):
    [source] = getattr(explanations()[rule], kind).values()
    two_ranks = "RANK=0 python main.py && RANK=1 python main.py"
    program = "export WORLD_SIZE=2; " + two_ranks if rule == "rank-split" else "python main.py"
    command = ("torchguard", "run", "--", "sh", "-c", program)
    fresh(source.replace(MARK, f"# warned: {rule}"), command=command).check(status=kind == "bad")
