from contextlib import _GeneratorContextManager
from types import ModuleType, TracebackType
from typing import Final, Literal, Self

from torch.backends import PropModule, _FP32Precision, _values
from torch.backends._values import TORCHGUARD_FROZEN

# Switches of torch.backends.mkldnn, written by tools/generate.py:
if not TORCHGUARD_FROZEN:
    enabled: bool
    deterministic: bool
    allow_tf32: bool | None
    fp32_precision: _values.MkldnnFp32Precision
else:
    enabled: Final[bool]  # type: ignore[no-redef, misc]
    deterministic: Final[bool]  # type: ignore[no-redef, misc]
    allow_tf32: Final[bool | None]  # type: ignore[no-redef, misc]
    fp32_precision: Final[_values.MkldnnFp32Precision]  # type: ignore[no-redef, misc]
# End of switches.

matmul: _FP32Precision[_values.MkldnnMatmulFp32Precision]
conv: _FP32Precision[_values.MkldnnConvFp32Precision]
rnn: _FP32Precision[_values.MkldnnRnnFp32Precision]
m: ModuleType
VERBOSE_OFF: Final = 0
VERBOSE_ON: Final = 1
VERBOSE_ON_CREATION: Final = 2

def is_available() -> bool: ...
def is_acl_available() -> bool: ...
def set_flags(
    _enabled: bool | None = None,
    _deterministic: bool | None = None,
    _allow_tf32: bool | None = None,
    _fp32_precision: _values.MkldnnFp32Precision | None = "none",
) -> tuple[bool, bool, bool | None, _values.MkldnnFp32Precision]: ...
def flags(
    enabled: bool | None = False,
    deterministic: bool | None = False,
    allow_tf32: bool | None = True,
    fp32_precision: _values.MkldnnFp32Precision | None = "none",
) -> _GeneratorContextManager[None]: ...

class verbose:
    level: int
    def __init__(self, level: int) -> None: ...
    def __enter__(self) -> Self | None: ...
    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_val: BaseException | None,
        exc_tb: TracebackType | None,
    ) -> Literal[False]: ...

class MkldnnModule(PropModule):
    def is_available(self) -> bool: ...
