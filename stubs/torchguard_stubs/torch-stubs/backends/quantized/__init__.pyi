from types import ModuleType
from typing import Any, Final

from torch.backends import _values

# Switches of torch.backends.quantized, written by tools/generate.py:
engine: _values.QuantizedEngine
# End of switches.

supported_engines: Final[list[_values.QuantizedEngine]]
m: ModuleType

def _get_qengine_id(qengine: str) -> int: ...
def _get_qengine_str(qengine: int) -> str: ...

class QuantizedEngine(ModuleType):
    m: ModuleType
    def __init__(self, m: ModuleType, name: str) -> None: ...
    def __getattr__(self, attr: str) -> Any: ...
