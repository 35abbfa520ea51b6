import pytest

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.values import checked_values

REDUCTION = "cuda_matmul_allow_fp16_reduced_precision_reduction"


def test_every_choice_and_default_is_accepted_as_it_is():
    for name, switch in SWITCHES.items():
        for value in {*switch.choices, switch.default} - {None}:
            assert checked_values({name: value}) == {switch: value}


@pytest.mark.parametrize(
    ("name", "given", "plain"),
    [
        ("default_dtype", "torch.float64", "float64"),
        ("default_device", None, "cpu"),
        ("default_device", 1, "cuda:1"),
        (REDUCTION, [False, False], (False, False)),
        (REDUCTION, (False, True), False),
    ],
)
def test_other_spellings(name, given, plain):
    assert checked_values({name: given}) == {SWITCHES[name]: plain}


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("cudnn_benchmark", 1),
        ("cudnn_benchmark", "true"),
        ("cudnn_benchmark", None),
        ("cudnn_benchmark", []),
        ("cudnn_benchmark_limit", -1),
        ("cudnn_benchmark_limit", True),
        ("cuda_matmul_fp32_precision", "bf16"),
        ("default_dtype", "int64"),
        ("default_device", ""),
        (REDUCTION, (True, False)),
    ],
)
def test_bad_values(name, given):
    with pytest.raises(ValueError, match=f"{name} must be"):
        checked_values({name: given})
