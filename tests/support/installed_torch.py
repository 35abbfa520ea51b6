"""What the installed torch has, for the tests of what older releases lack."""

import inspect

import pytest
import torch.nn.attention

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.torch_state import access


def has(switch):
    return access.exists(SWITCHES[switch])


def needs(feature, what):
    return pytest.mark.skipif(not feature, reason=f"this torch has no {what}")


HAS_FP32_PRECISION = has("fp32_precision")
HAS_SPLIT_K = "split_k" in inspect.getsource(type(torch.backends.cuda.matmul))
TRACES_SDPA_KERNEL = hasattr(torch.nn.attention, "_backend_from_string")
needs_fp32_precision = needs(HAS_FP32_PRECISION, "fp32_precision")
