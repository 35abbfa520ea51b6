"""The programs of tests/gpu, on stand-in devices. They prove logic, and nothing about kernels."""

from pathlib import Path

import pytest
import torch

from tests.gpu.conftest import Machine
from tests.gpu.test_kernels import *  # noqa: F403
from tests.gpu.test_processes import *  # noqa: F403
from tests.gpu.test_streams import *  # noqa: F403

pytestmark = pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build")


@pytest.fixture
def machine():
    # On a CPU, oneDNN plays cuDNN's part for real.
    return Machine([9, 9], convolution_backend="mkldnn")


@pytest.fixture
def on_device(forked):
    stand_in = {
        "stand_in_cuda.py": (Path(__file__).parents[1] / "support/stand_in_cuda.py").read_text()
    }
    return lambda main: forked(f"import stand_in_cuda\n{main}", stand_in)
