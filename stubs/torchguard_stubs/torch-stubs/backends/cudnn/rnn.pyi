from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.backends import PropModule, _values

# Switches of torch.backends.cudnn.rnn, written by tools/generate.py:
fp32_precision: _values.CudnnRnnFp32Precision
# End of switches.

m: ModuleType

def get_cudnn_mode(mode: str) -> int: ...
def init_dropout_state(
    dropout: float, train: bool, dropout_seed: int, dropout_state: dict[str, Unserializable]
) -> torch.Tensor | None: ...

class Unserializable:
    inner: Any
    def __init__(self, inner: Any) -> None: ...
    def get(self) -> Any: ...

# Not the class of torch.backends: this one ignores the freeze.
class ContextProp:
    getter: Callable[[], Any]
    setter: Callable[[Any], object]
    def __init__(self, getter: Callable[[], Any], setter: Callable[[Any], object]) -> None: ...
    def __get__(self, obj: object, objtype: type | None) -> Any: ...
    def __set__(self, obj: object, val: Any) -> None: ...

class CudnnRNNModule(PropModule):
    @staticmethod
    def init_dropout_state(
        dropout: float, train: bool, dropout_seed: int, dropout_state: dict[str, Unserializable]
    ) -> torch.Tensor | None: ...
