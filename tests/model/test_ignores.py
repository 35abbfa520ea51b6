import pytest

from torchguard.model.rules.ignores import inline_ignores
from torchguard.model.rules.registry import RULES


@pytest.mark.parametrize(
    ("source", "ignored"),
    [
        ("x = 1  # torchguard: ignore[a]", {1: {"a"}}),
        ("x = 1  #torchguard:ignore [a, b] because", {1: {"a", "b"}}),
        ("x = 1  # noqa  # torchguard: ignore[a]", {1: {"a"}}),
        ("x = 1  # torchguard: ignore", {1: set(RULES)}),
        ("x = 1  # torchguard: ignore[]", {1: set()}),
        ("x = 1  # torchguard: ignored", {}),
        ("x = '# torchguard: ignore[a]'", {}),
        ("'''\n# torchguard: ignore[a]\n'''", {}),
        ("\ufeffx = 1\r\ny = 2  # torchguard: ignore[a]\r\n", {2: {"a"}}),
        ("x = 1\ry = 2  # torchguard: ignore[a]\r", {2: {"a"}}),
        ("\f\nx = '\u2028'  # torchguard: ignore[a]", {2: {"a"}}),
        ("x = 1  # torchguard: ignore[a]\ny = (", {1: {"a"}}),
    ],
)
def test_inline_ignores(source, ignored):
    assert inline_ignores(source) == ignored
