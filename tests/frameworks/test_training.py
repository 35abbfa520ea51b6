"""A few steps of real training in each framework. Optional: `make test-frameworks`."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("programs")
pytestmark = pytest.mark.skipif(
    not all(map(find_spec, ("transformers", "accelerate", "pytorch_lightning"))),
    reason="needs the frameworks extra",
)


def train(project, name, how, *arguments):
    """The losses that the program prints, and the findings of its run."""
    enforce = "import torchguard.enforce\n" * (how == "enforce")
    project.write({"train.py": enforce + (PROGRAMS / f"{name}.py").read_text()})
    launcher = ("torchguard", "run", "--") * (how == "run")
    done = project.run(*launcher, "python", "train.py", *arguments, env={"TORCHGUARD_DIR": how})
    losses = [line for line in done.stdout.splitlines() if line.startswith("losses")]
    assert losses and "internal error" not in done.stderr, done.stderr
    if how == "plain":
        return losses, []
    report = project.run("torchguard", "report", how, "--format", "json")
    return losses, json.loads(report.stdout)["findings"]


@pytest.mark.parametrize("name", ["with_trainer", "with_accelerate", "with_lightning"])
def test_same_losses_and_no_finding(project, name):
    plain = train(project, name, "plain")
    assert train(project, name, "run") == plain
    assert train(project, name, "enforce") == plain


def test_the_trainer_replacing_the_programs_seed_is_a_warning(project):
    _, [finding] = train(project, "with_trainer", "enforce", "--forget-seed")
    assert (finding["rule"], finding["blocked"]) == ("global-reseed", False)
    assert "seed 7 with 42" in finding["message"] and "called from train.py" in finding["message"]


def test_lightning_replacing_the_programs_choice_is_a_warning(project):
    _, [finding] = train(project, "with_lightning", "run", "--benchmark")
    assert (finding["rule"], finding["blocked"]) == ("unscoped-flag", False)
    assert "cudnn.benchmark to False" in finding["message"]


def test_lightning_in_spawned_ranks(project):
    plain = train(project, "with_lightning", "plain", "--spawn")
    assert train(project, "with_lightning", "run", "--spawn") == plain


@pytest.mark.parametrize("name", ["with_trainer", "with_accelerate", "with_lightning"])
def test_planted_mistakes_are_named_at_the_users_lines(project, name):
    lines = (PROGRAMS / "planted.py").read_text().splitlines()
    marked = {
        (rule, "train.py", number)
        for number, line in enumerate(lines, 1)
        for rule in ("late-seed", "unseeded-generator")
        if line.endswith(f"# {rule}")
    }
    _, findings = train(project, "planted", "run", name, "--planted")
    assert {(each["rule"], each["path"], each["line"]) for each in findings} == marked


@pytest.mark.parametrize("name", ["with_trainer", "with_accelerate", "with_lightning"])
def test_without_the_planted_mistakes_nothing_is_found(project, name):
    assert train(project, "planted", "run", name)[1] == []
