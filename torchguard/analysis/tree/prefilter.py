"""The names that the checks look for, and the test that lets most function bodies go unread."""

import re

from torchguard.analysis.tree.imports import with_parents
from torchguard.model.pytorch import layers
from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, BY_ATTRIBUTE, BY_SETTER
from torchguard.model.pytorch.contexts import CONTEXTS
from torchguard.model.pytorch.loaders import GENERATOR_POSITIONS
from torchguard.model.pytorch.misspellings import HOLDERS, SETTERS, STRAY_WORDS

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
        *known.STREAM_RESTORERS,
        *known.GRAD_MODE_SETTERS,
        known.FREEZE,
    }
)
"""The torch functions whose calls can be findings. A rule about another one adds it here."""

_LAYERS = (f"torch.nn.{name}" for name in (*layers.NORMS, *layers.CONTAINERS, "Module"))
_OTHERS = (
    API_FLAGS,
    API_SEED,
    API_ALLOW,
    "dataclasses.dataclass",
    "dataclasses.field",
    *CONTEXTS,
    *HOLDERS,
    *SETTERS,
    *GENERATOR_POSITIONS,
    *layers.MAKERS,
    *_LAYERS,
)
WATCHED = frozenset(
    parent
    for name in (*FUNCTIONS, *BY_ATTRIBUTE, *known.STREAM_SCOPES, *known.SWITCH_SCOPES, *_OTHERS)
    for parent in with_parents(name)
)
"""Every name of which an alias matters."""

_FUNCTION_WORDS = {name.rpartition(".")[2] for name in FUNCTIONS} | {"seed", "set_determinism"}
_SHORTEST = [w for w in _FUNCTION_WORDS if not any(p != w and p in w for p in _FUNCTION_WORDS)]
ATTRIBUTE_WORDS = frozenset(name.rpartition(".")[2] for name in BY_ATTRIBUTE)
_ATTRIBUTE_USE = re.compile(r"""[."'][\s\\]*(?:""" + "|".join(ATTRIBUTE_WORDS) + r")\b")
_NESTED_CLASS = re.compile(r"\n[ \t]+class\s")

# Where a name is too common to look for, these stand for the ways in which it gets into a module.
_COMMON = {"device", "stream", "allow"}
_OTHER_WORDS = (
    "DataLoader",
    "RandomSampler",
    "random_split",
    "torchguard",
    "torch.cuda import",
    "fork_rng",
    "sdpa_kernel",
)
_CONTEXT_WORDS = {name.rpartition(".")[2] for name in CONTEXTS} - _COMMON - _FUNCTION_WORDS
_SUSPECT_WORDS = sorted({*_CONTEXT_WORDS, "cuda.device", "cuda.stream", "cuda as", "backends"})
_ENTERED = re.compile(r"[ \t>.]*(@.*|with (?!.*\b(and|or|__enter__)\b).*:\s*)")
_STRAY_WORDS = sorted({*STRAY_WORDS, "set_num_threads"} - ATTRIBUTE_WORDS - _FUNCTION_WORDS)
_STRAY_ASSIGNMENT = re.compile(rf"\.({'|'.join(_STRAY_WORDS)})\s*=(?!=)")

sounds_relevant = re.compile("|".join(sorted(_FUNCTION_WORDS))).search


def may_matter(source: str) -> bool:
    """Whether function bodies may hold a finding, other than through another module's alias."""
    return (
        any(word in source for word in _SHORTEST)
        or (any(word in source for word in ATTRIBUTE_WORDS) and bool(_ATTRIBUTE_USE.search(source)))
        or ("dataclass" in source and bool(_NESTED_CLASS.search(source)))
        or any(word in source for word in _OTHER_WORDS)
        or any(_is_suspect(word, source) for word in _SUSPECT_WORDS)
        or bool(_STRAY_ASSIGNMENT.search(source))
    )


def _is_suspect(word: str, source: str) -> bool:
    """Whether `word` stands anywhere but in a decorator or a plain ``with``, as it mostly does."""
    end = 0
    while (start := source.find(word, end)) >= 0:
        end = start + len(word)
        if not f"_{source[start - 1 : start]}".isidentifier() or start == 0:
            line = source[source.rfind("\n", 0, start) + 1 : source.find("\n", end)]
            if not (f"_{source[end : end + 1]}".isidentifier() or _ENTERED.fullmatch(line)):
                return True
    return False
