"""Each scenario in transparency/ goes the same, bit for bit, with the guard and without it."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.conftest import Project
from tests.support.guarded_runs import Outcome
from tests.support.installed_torch import TRACES_SDPA_KERNEL

OBSERVE = Path(__file__).with_name("transparency") / "observe.py"
GUARD_STARTS = ("first", "last")
# The ranks are forked, which is safest before anything has run a backward pass.
MODULES = ("ranks", "training", "compiled")


def observe(root, start):
    done = Project(root).run("python", str(OBSERVE), start, *MODULES, env={"PYTHONHASHSEED": "0"})
    assert done.returncode == 0, done.stderr
    return Outcome(root, done.returncode, done.stdout, done.stderr)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    starts = ("never", *GUARD_STARTS)
    roots = [tmp_path_factory.mktemp(start) for start in starts]
    with ThreadPoolExecutor() as pool:
        return dict(zip(starts, pool.map(observe, roots, starts), strict=True))


def observations(run):
    return json.loads((run.root / "observations.json").read_text())


def test_every_scenario_works_without_the_guard(runs):
    seen = observations(runs["never"])
    assert {name: one["error"] for name, one in seen.items() if "error" in one} == {}
    if TRACES_SDPA_KERNEL:
        assert len(seen["attention_kernel-fullgraph"]["result"]["graphs"]) == 1
    assert seen["forked_streams-eager"]["result"]["breaks"]
    assert seen["warnings_of_setters"]["warnings"]
    assert seen["ddp"]["result"][0] != seen["ddp"]["result"][1]


@pytest.mark.parametrize("start", GUARD_STARTS)
def test_results_graphs_warnings_and_state_are_the_same(runs, start):
    plain, guarded = observations(runs["never"]), observations(runs[start])
    differing = [name for name in plain if guarded[name] != plain[name]]
    assert {name: guarded[name] for name in differing} == {name: plain[name] for name in differing}


@pytest.mark.parametrize("start", GUARD_STARTS)
def test_the_guard_watches_and_says_nothing(runs, start):
    run = runs[start].check()
    assert run.events("change") and "torchguard:" not in run.stderr


def test_the_api_does_the_same_in_compiled_code(runs):
    seen = observations(runs["never"])
    names = [name.removesuffix("-uncompiled") for name in seen if name.endswith("-uncompiled")]
    assert names
    for name in names:
        plain, compiled = seen[f"{name}-uncompiled"], seen[f"{name}-eager"]
        assert compiled["result"]["outcome"] == plain["result"], name
        assert (compiled["streams"], compiled["left changed"]) == (plain["streams"], {}), name
