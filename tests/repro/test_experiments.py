"""What `repro` tries where it finds no origin, and the cures that it confirms."""

import pytest

from tests.support.comparisons import repro
from torchguard.model.findings import Place
from torchguard.repro.compare.result import Cause
from torchguard.repro.experiments import experiments

TRAINING = """
    import random, numpy, torch
    {seeding}
    net = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(net.parameters())
    for _ in range(3):
        net(torch.rand(2) * {factor}).sum().backward()
        optimizer.step()
"""


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("PYTHONHASHSEED", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


def tried(needed, cause=None):
    def verdict_with(what, variables):
        return "same" if needed <= variables.keys() else "different"

    return [(each.prefix, each.verdict) for each in experiments(cause, verdict_with)]


def test_the_first_single_cure_is_found():
    assert tried({"PYTHONHASHSEED"}) == [("PYTHONHASHSEED=0", "same")]
    *failed, cure = tried({"OMP_NUM_THREADS"})
    assert [verdict for _, verdict in failed] == ["different"] * 3
    assert cure == ("OMP_NUM_THREADS=1 MKL_NUM_THREADS=1", "same")


def test_cures_that_work_only_together_make_one_command():
    prefix, verdict = tried({"TORCHGUARD_SEED", "OMP_NUM_THREADS"})[-1]
    assert verdict == "same"
    assert prefix.endswith("MKL_NUM_THREADS=1 torchguard run --seed 0 --deterministic --")


def test_where_nothing_helps_one_experiment_shows_it():
    assert [verdict for _, verdict in tried({"nothing"})] == ["different"]


@pytest.mark.parametrize(("origin", "count"), [("clock", 0), ("operation", 1), ("unseeded", 1)])
def test_a_certain_origin_gets_only_its_own_cure(origin, count):
    cause = Cause("data", Place("main.py", 1), "", "", is_certain=True, origin=origin)
    assert len(tried({"nothing"}, cause)) == count


def test_seeding_is_advised_because_it_was_tried(preloaded):
    found = repro(preloaded.write({"main.py": TRAINING.format(seeding="", factor=1)}))
    assert [each["verdict"] for each in found["experiments"]] == ["same"]
    assert "were the same: torchguard run --seed 0 -- " in found["advice"]


def test_the_guards_findings_are_shown(preloaded):
    seeding = "torch.manual_seed(0); noise = numpy.random.default_rng()"
    main = TRAINING.format(seeding=seeding, factor="noise.random()")
    found = repro(preloaded.write({"main.py": main}))
    assert [(f["rule"], f["line"]) for f in found["findings"]] == [("unseeded-generator", 2)]
    assert found["experiments"] == []
