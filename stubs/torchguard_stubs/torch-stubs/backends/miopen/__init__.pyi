from contextlib import _GeneratorContextManager
from types import ModuleType
from typing import Final

from torch.backends import PropModule
from torch.backends._values import TORCHGUARD_FROZEN

# Switches of torch.backends.miopen, written by tools/generate.py:
if not TORCHGUARD_FROZEN:
    immediate: bool
else:
    immediate: Final[bool]  # type: ignore[no-redef, misc]
# End of switches.

m: ModuleType

def set_flags(_immediate: bool | None = None) -> tuple[bool]: ...
def flags(immediate: bool | None = False) -> _GeneratorContextManager[None]: ...

class MiopenModule(PropModule): ...
