"""`repro` names cuDNN's autotuning, which deterministic algorithms leave on."""

import pytest

from tests.gpu.programs import marked

CONVOLUTIONS = """
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)
    torch.backends.cudnn.benchmark = "cured" not in sys.argv
    sizes = (3, 64, 7), (64, 128, 5), (128, 256, 3), (256, 256, 3)
    model = torch.nn.Sequential(*(torch.nn.Conv2d(*size) for size in sizes)).to(DEVICE)
    with torch.no_grad():
        model(torch.randn(2, 3, 24, 24).to(DEVICE))  # cause
"""


def test_autotuning_is_named(repro):
    # As a GPU with less free memory does, this takes some of the kernels out of the race.
    result = repro(CONVOLUTIONS, against=("env", "CUDNN_CONV_WSCAP_DBG=0", ...))
    if result["verdict"] == "same":
        pytest.skip("both runs picked kernels that round alike")
    assert "cudnn.benchmark = False" in marked(result, "operation")["fix"]


def test_turning_it_off_is_the_cure(repro):
    assert repro(CONVOLUTIONS, "cured")["verdict"] == "same"
