"""Quick tests of source text for torch's setters, so that most function bodies can be skipped."""

import re
from collections.abc import Iterable

from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_ATTRIBUTE, BY_SETTER

API_FLAGS = "torchguard.flags"
API_SEED = "torchguard.seed"
API_ALLOW = "torchguard.allow"
ENFORCE = "torchguard.enforce"

FUNCTIONS = frozenset(
    {
        *BY_SETTER,
        *(f"{backend}.{name}" for backend in BACKEND_FLAGS for name in ("flags", "set_flags")),
        *known.GLOBAL_SEEDERS,
        *known.CUDA_SEEDERS,
        *known.CPU_SEEDERS,
        *known.RNG_STATE_SETTERS,
        *known.GRAD_MODE_SETTERS,
        known.FREEZE,
    }
)
"""The torch functions that change state. Summaries say which functions lead to them."""

STATE_NAMES = {*FUNCTIONS, *BY_ATTRIBUTE, *known.RNG_SCOPES, *known.SWITCH_SCOPES}
STATE_NAMES |= {API_FLAGS, API_SEED, API_ALLOW}


def last_words(names: Iterable[str]) -> set[str]:
    return {name.rpartition(".")[2] for name in names}


def shortest(words: set[str]) -> list[str]:
    """The words that contain no other one. A text that lacks these lacks them all."""
    return sorted(w for w in words if not any(part != w and part in w for part in words))


FUNCTION_WORDS = last_words(FUNCTIONS) | {"seed", "set_determinism"}
_SHORTEST = shortest(FUNCTION_WORDS)
ATTRIBUTE_WORDS = last_words(BY_ATTRIBUTE)
_ATTRIBUTE_USE = re.compile(r"""[."'][\s\\]*(?:""" + "|".join(ATTRIBUTE_WORDS) + r")\b")
_SCOPE_WORDS = ("torchguard", "fork_rng", "sdpa_kernel")
_ENTERED = re.compile(r"[ \t>.]*(@.*|with (?!.*\b(and|or|__enter__)\b).*:\s*)")

names_a_setter = re.compile("|".join(sorted(FUNCTION_WORDS))).search


def may_change_state(source: str) -> bool:
    return any(word in source for word in (*_SHORTEST, *_SCOPE_WORDS)) or (
        any(word in source for word in ATTRIBUTE_WORDS) and bool(_ATTRIBUTE_USE.search(source))
    )


def appears_outside_with(word: str, source: str) -> bool:
    """Whether `word` stands anywhere but in a decorator or a plain ``with``, as it mostly does."""
    end = 0
    while (start := source.find(word, end)) >= 0:
        end = start + len(word)
        if not f"_{source[start - 1 : start]}".isidentifier() or start == 0:
            line = source[source.rfind("\n", 0, start) + 1 : source.find("\n", end)]
            if not (f"_{source[end : end + 1]}".isidentifier() or _ENTERED.fullmatch(line)):
                return True
    return False
