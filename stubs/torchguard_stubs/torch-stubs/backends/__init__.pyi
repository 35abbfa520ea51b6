from collections.abc import Callable
from contextlib import _GeneratorContextManager
from types import ModuleType
from typing import Any, Final, Generic, TypeVar

from torch.backends import _values
from torch.backends import cpu as cpu
from torch.backends import cuda as cuda
from torch.backends import cudnn as cudnn
from torch.backends import cusparselt as cusparselt
from torch.backends import kleidiai as kleidiai
from torch.backends import mha as mha
from torch.backends import miopen as miopen
from torch.backends import mkl as mkl
from torch.backends import mkldnn as mkldnn
from torch.backends import mps as mps
from torch.backends import nnpack as nnpack
from torch.backends import openmp as openmp
from torch.backends import opt_einsum as opt_einsum
from torch.backends import python_native as python_native
from torch.backends import quantized as quantized
from torch.backends._values import TORCHGUARD_FROZEN

# Switches of torch.backends, written by tools/generate.py:
if not TORCHGUARD_FROZEN:
    fp32_precision: _values.Fp32Precision
else:
    fp32_precision: Final[_values.Fp32Precision]  # type: ignore[no-redef, misc]
# End of switches.

m: ModuleType

def disable_global_flags() -> None: ...
def flags_frozen() -> bool: ...
def __allow_nonbracketed_mutation() -> _GeneratorContextManager[None]: ...
def set_flags(
    _fp32_precision: _values.Fp32Precision | None = "none",
) -> tuple[_values.Fp32Precision]: ...
def flags(
    fp32_precision: _values.Fp32Precision | None = "none",
) -> _GeneratorContextManager[None]: ...
def _get_fp32_precision_getter(backend: str, op: str) -> Callable[[], str]: ...
def _set_fp32_precision_setter(backend: str, op: str) -> Callable[[str], None]: ...

class ContextProp:
    getter: Callable[[], Any]
    setter: Callable[[Any], object]
    def __init__(self, getter: Callable[[], Any], setter: Callable[[Any], object]) -> None: ...
    def __get__(self, obj: object, objtype: type | None) -> Any: ...
    def __set__(self, obj: object, val: Any) -> None: ...

class PropModule(ModuleType):
    m: ModuleType
    def __init__(self, m: ModuleType, name: str) -> None: ...
    def __getattr__(self, attr: str) -> Any: ...

class GenericModule(PropModule): ...

_Precision = TypeVar("_Precision", bound=str)

# Its __getattr__ and __setattr__ raise for any other name, so they are left out.
class _FP32Precision(Generic[_Precision]):
    backend: str
    op: str
    fp32_precision: _Precision
    def __init__(self, backend: str, op: str) -> None: ...
