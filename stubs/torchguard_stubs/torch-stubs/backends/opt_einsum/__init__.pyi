from contextlib import _GeneratorContextManager
from functools import lru_cache
from types import ModuleType
from typing import Any, Literal, TypeAlias

from torch.backends import PropModule, _values

# flags() checks its strategy. An assignment is not checked, and reaches opt_einsum as it is.
_CheckedStrategy: TypeAlias = Literal["auto", "greedy", "optimal"]

# Switches of torch.backends.opt_einsum, written by tools/generate.py:
enabled: bool
strategy: _values.OptEinsumStrategy | None
# End of switches.

m: ModuleType

@lru_cache
def is_available() -> bool: ...
def get_opt_einsum() -> Any: ...
def set_flags(
    _enabled: bool | None = None, _strategy: _CheckedStrategy | None = None
) -> tuple[bool, Any]: ...  # Any, so that the result can be passed back.
def flags(
    enabled: bool | None = None, strategy: _CheckedStrategy | None = None
) -> _GeneratorContextManager[None]: ...

class OptEinsumModule(PropModule): ...
