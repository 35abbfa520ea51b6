"""`parity` on real frameworks. Optional: `make test-frameworks`."""

import pytest

from tests.frameworks.test_training import PROGRAMS, pytestmark  # noqa: F401
from tests.support.guarded_runs import forking
from tests.support.parity_runs import TWO_RANKS, check_equivalent, parity, place_of_change


@pytest.fixture(scope="module")
def server():
    modules = "transformers.trainer", "transformers.models.llama.modeling_llama"
    with forking("torch._dynamo", "pytorch_lightning", *modules, OMP_NUM_THREADS="1") as run:
        yield run


@pytest.fixture
def compare(project, server):
    project.path.insert(0, server.commands)
    project.write({path.name: path.read_text() for path in PROGRAMS.glob("*.py")})
    return lambda old, new: parity(project, old, new)


def test_the_trainer_with_sdpa_bf16_accumulation_and_two_ranks(compare):
    check_equivalent(compare("python tiny_llama.py", f"{TWO_RANKS} tiny_llama.py --fast"))


def test_the_trainer_with_another_epsilon(compare):
    result = compare("python tiny_llama.py", "python tiny_llama.py --fast --epsilon")
    assert place_of_change(result) == (1, "forward", "model.layers.0.input_layernorm")


def test_lightning_with_accumulation_and_bf16(compare):
    command = "python accumulating_lightning.py"
    check_equivalent(compare(command, f"{command} --fast"))


def test_lightning_with_other_clipping(compare):
    command = "python accumulating_lightning.py"
    result = compare(command, f"{command} --fast --clip")
    assert place_of_change(result)[:2] == (1, "gradients")
    assert "equal before clipping" in result["first_difference"]["message"]


def test_a_pretrained_model_that_only_generates(compare, project):
    done = project.run("python", "generating.py", "--save")
    assert done.returncode == 0, done.stderr
    check_equivalent(compare("python generating.py", "python generating.py --fast"))
