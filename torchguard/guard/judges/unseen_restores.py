"""Whether the program may restore a global generator through its methods, which no hook sees."""

import sys
from functools import lru_cache
from types import ModuleType

from torchguard.guard.attribution.authors import Author
from torchguard.guard.attribution.origins import Origin, origin_of
from torchguard.process.unpatched import source_lines

_WORDS = frozenset({"default_generator", "set_state"})


def may_restore_unseen(author: Author, *, needs_source: bool = True) -> bool:
    """Reads the user's modules and the files on the stack. It may, too, if there is no source."""
    if needs_source and author.site.location is None:
        return True
    found = _words_in_user_modules(len(sys.modules))
    return found.union(*(_words_in(site.place.path) for site in author.callers)) == _WORDS


@lru_cache(maxsize=1)
def _words_in_user_modules(how_many_are_loaded: int) -> frozenset[str]:
    # The exact type, since asking a lazy module anything may load it.
    paths = (vars(m).get("__file__") for m in list(sys.modules.values()) if type(m) is ModuleType)
    sources = (path for path in paths if isinstance(path, str) and path.endswith(".py"))
    return frozenset().union(*(_words_in(p) for p in sources if origin_of(p) is Origin.USER))


@lru_cache(maxsize=4096)
def _words_in(path: str) -> frozenset[str]:
    text = "".join(source_lines(path))
    return frozenset(word for word in _WORDS if word in text)
