"""The verdict on hand-made traces: never a false `same`, and never a false `different`."""

import math
import shutil
from dataclasses import replace
from itertools import permutations

import pytest

from tests.support.traces import calls, imprint, settings, step, steps, write_trace
from torchguard.model.findings import Place
from torchguard.repro.compare import verdict as comparing
from torchguard.repro.compare.result import Cause, ComparedRun, unknown
from torchguard.repro.compare.steps import WINDOW
from torchguard.repro.compare.verdict import compare, with_cause
from torchguard.repro.output import render


@pytest.fixture
def runs(tmp_path):
    """Compares two runs, each a list of processes, or the events of its only one."""
    made = iter(range(1000))

    def side(processes):
        (folder := tmp_path / f"run{next(made)}").mkdir()
        for events, options in processes if _are_several(processes) else [(processes, {})]:
            write_trace(folder, events, **options)
        return ComparedRun(str(folder))

    return lambda a, b, **of_b: compare(side(a), replace(side(b), **of_b))


def _are_several(processes):
    return not processes or isinstance(processes[0], tuple)


def one(events, **options):
    return [(events, options)]


def ranks(*each, world=None, **options):
    return [(e, {"rank": r, "world": world or len(each), **options}) for r, e in enumerate(each)]


def changed(events, number, **changes):
    return [*events[: number - 1], events[number - 1] | changes, *events[number:]]


def test_what_only_explains_never_decides(runs):
    other = [step(n, batch=imprint("b"), generators={"torch": "g"}) for n in range(1, 6)]
    result = runs([settings(), *steps(5)], [settings(threads={"intra_op": 1}), *calls(2), *other])
    assert (result.verdict, result.steps, result.unit) == ("same", 5, "optimizer")
    assert [(d.what, d.a, d.b) for d in result.differences] == [("threads", 8, 1)]


@pytest.mark.parametrize("quantity", ["loss", "gradients", "parameters"])
@pytest.mark.parametrize("number", [1, 17, 60])
def test_one_differing_fingerprint_is_found(runs, quantity, number):
    result = runs(steps(60), changed(steps(60), number, **{quantity: imprint("other")}))
    assert (result.verdict, result.first.step) == ("different", number)
    assert result.first.quantity == quantity
    shown = [x.number for x, _ in result.tracks[0].rows]
    assert shown == sorted(set(shown)) and {1, number} <= set(shown)
    assert len(shown) <= 3 * WINDOW + 1


@pytest.mark.parametrize(
    ("b", "said"),
    [
        ([], "run B has no step"),
        (one([]), "run B has no step"),
        (one(steps(5), end="crash"), "crashed after step 5"),
        (one(steps(5), end=None), "breaks off after step 5"),
        (one(steps(3), end=None, steps=5), "breaks off after step 3"),
        (steps(3), "5 steps in run A and 3 in run B"),
        (steps(7), "5 steps in run A and 7 in run B"),
        (steps(2) + steps(5)[3:], "step 4 stands where step 3 should"),
        (changed(steps(5), 2, loss={"digest": 1}), "is damaged"),
        (changed(steps(5), 2, loss={"digest": "a", "sketch": ["b"]}), "is damaged"),
        (changed(steps(5), 2, loss=None), "step 2 of train.py lacks a fingerprint of its loss"),
        (calls(5), "no process of the other run"),
        (ranks(steps(5), world=3), "no step of rank 1-2"),
        (ranks(steps(5), steps(5)), "rank 1 has optimizer steps in run B"),
        (one(steps(5)) + one(calls(1), time=200), "train.py has call steps in run B"),
        (one(steps(5)) + one([], end="crash"), "crashed"),
        (steps(9, first=6), "resumes after step 5, where run A ends"),
        (steps(12, first=9), "loaded weights that run A does not have"),
    ],
)
def test_what_is_not_known_to_be_the_same(runs, b, said):
    result = runs(steps(5), b)
    assert result.verdict == "unknown" and said in result.reason
    assert runs(b, steps(5)).verdict == "unknown"


def test_equal_faults_are_not_the_same(runs):
    blank = [call | {"outputs": None} for call in calls(3)]
    for both in (ranks(steps(2), world=2), blank, changed(steps(2), 1, parameters=None)):
        assert runs(both, both).verdict == "unknown"
    result = runs(steps(2), steps(2), status=3, output="one\nOut of memory\n")
    assert "status 3" in result.reason and "Out of memory" in render(result, "text")


def test_no_cut_trace_is_the_same(tmp_path):
    write_trace(tmp_path / "a", steps(2))
    whole = (path := write_trace(tmp_path / "b", steps(2))).read_bytes()
    for length in range(0, len(whole) - 1, 7):
        path.write_bytes(whole[:length])
        assert (
            compare(ComparedRun(str(tmp_path / "a")), ComparedRun(str(path.parent))).verdict
            == "unknown"
        )


def test_a_copy_of_a_run_proves_nothing(tmp_path):
    shutil.copytree(write_trace(tmp_path / "a", steps(2)).parent, tmp_path / "b")
    assert (
        "the same run"
        in compare(ComparedRun(str(tmp_path / "a")), ComparedRun(str(tmp_path / "b"))).reason
    )


def test_a_difference_before_a_crash_stands(runs):
    result = runs(steps(5), one(changed(steps(3), 2, loss=imprint("y")), end="crash"), status=1)
    assert (result.verdict, result.first.step) == ("different", 2)
    assert "crashed after step 3" in result.notes[0]


def test_a_shorter_run_that_is_meant_to_be(runs):
    stopped = runs(steps(5), one(steps(3), end="limit", steps=3))
    assert (stopped.verdict, stopped.steps, stopped.notes) == ("same", 3, ())
    saved = runs(steps(5), one(steps(3), argv=["train.py", "--save"]))
    assert (saved.verdict, saved.steps) == ("same", 3) and "Run B ends sooner" in saved.notes[0]
    assert [d.what for d in saved.differences] == ["arguments"]


def test_a_launcher_may_be_ended_with_its_training(runs):
    job = one(calls(1), end=None, time=1) + ranks(steps(3), steps(3, "y"), end="limit", steps=3)
    text = "Same for 3 optimizer steps on 2 ranks.\nThe comparison stopped at the limit"
    assert render(runs(job, job), "text").startswith(text)


def test_a_resume_is_joined_either_way_round(runs):
    resumed = steps(6, first=4)
    result = runs(steps(6), resumed)
    assert (result.verdict, result.steps, result.resumed) == ("same", 3, "b")
    for number in (1, 2):
        astray = changed(resumed, number, loss=imprint("y"), parameters=imprint("z"))
        first, mirrored = runs(steps(6), astray).first, runs(astray, steps(6)).first
        assert (first.step_a, first.step_b, first.quantity) == (3 + number, number, "loss")
        assert (mirrored.step_a, mirrored.step_b, mirrored.step) == (number, 3 + number, 3 + number)


@pytest.mark.parametrize("lag", [1, 2], ids=["shared parameters", "their own"])
def test_a_resume_with_two_optimizers(runs, lag):
    def alternating(first):
        return [
            step(n, first=first, optimizer=(n - first) % 2)
            | ({"initial": imprint(f"x parameters {n - lag}")} if n < first + 2 else {})
            for n in range(first, 11)
        ]

    assert (result := runs(alternating(1), alternating(5))).verdict == "same" and result.steps == 6
    first = runs(alternating(1), changed(alternating(5), 1, loss=imprint("y"))).first
    assert (first.step_a, first.step_b) == (5, 1)


def test_a_resume_after_a_step_that_changed_nothing(runs):
    full = changed(steps(4), 1, initial=imprint("x parameters 1"))
    assert (result := runs(full, steps(4, first=2))).verdict == "same" and result.steps == 3


def test_compiled_steps_are_joined_by_their_results(runs):
    full, resumed = (changed(steps(6, first=n), 1, initial=None) for n in (1, 4))
    assert (result := runs(full, resumed)).verdict == "same" and result.steps == 3
    assert runs(full, changed(steps(6, "y"), 1, initial=None)).first.step == 1


@pytest.mark.parametrize("both", [{}, {"loaded": True}, {"resumed": True}])
def test_other_initial_weights_are_no_resume(runs, both):
    first = runs(changed(steps(3), 1, **both), changed(steps(3, "y"), 1, **both)).first
    assert (first.step, first.quantity, first.kind) == (1, "initial", "weights")


def test_siblings_without_ranks_start_in_any_order(runs):
    def siblings(histories):
        return [(steps(4, name), {"time": 100 + n / 10}) for n, name in enumerate(histories)]

    for order in permutations("xyz"):
        b = siblings(order)
        assert runs(siblings("xyz"), b).verdict == "same"
        b[1] = (changed(b[1][0], 3, loss=imprint("other")), b[1][1])
        assert runs(siblings("xyz"), b).first.step == 3
    assert runs(siblings("xy"), siblings("xy")).steps == 4
    assert runs(siblings("xy"), siblings("xx")).verdict == "different"


def test_a_pool_may_share_out_its_work_differently(runs):
    a, b = (one(calls(3, x)) + one(calls(3, y), time=101) for x, y in ("xy", "vw"))
    assert "shared out" in runs(a, b).reason


def test_the_earlier_program_is_blamed(runs):
    def script(first, second):
        return one(first, argv=["pretrain.py"]) + one(second, argv=["tune.py"], time=200)

    a = script(steps(5), steps(4, "y"))
    assert runs(a, a).steps == 9
    assert runs(a, script(changed(steps(5), 4, loss=imprint("z")), steps(4, "z"))).first.step == 4
    assert runs(a, one(steps(4, "z"), argv=["other.py"])).verdict == "unknown"


def test_the_guilty_rank_comes_first_and_the_watch_is_asked(runs, monkeypatch):
    asked, cause = [], Cause("order", Place("data.py", 4), "why", "how", True)
    monkeypatch.setattr(comparing, "find_cause", lambda *given: asked.append(given) or cause)
    b = [changed(steps(4), 3, **{name: imprint("y")}) for name in ("gradients", "loss")]
    b.append(changed(steps(4), 4, loss=imprint("y")))
    coarse, watched = (
        runs(ranks(*[steps(4)] * 3, detail=detail), ranks(*b, detail=detail))
        for detail in (None, 3)
    )
    assert (coarse.first.rank, coarse.cause) == (1, None)
    [(_, _, (guilty, other), _)] = asked
    assert guilty.b[1] == other.b[1] + 1 and guilty.step_a == guilty.step_b == 3
    assert with_cause(coarse, watched).cause is cause
    for again, said in (
        (runs(steps(3), steps(3)), "did not recur"),
        (replace(watched, cause=None), "did not see"),
        (unknown("it crashed", coarse.a, coarse.b), "it crashed"),
    ):
        result = with_cause(coarse, again)
        assert result.verdict == "different" and said in result.notes[-1]
        assert "--detail" not in render(result, "text")


@pytest.mark.parametrize(
    ("changes", "kind", "said"),
    [
        ({"gradients": imprint("y", 1 + 3e-6)}, "operation", "by 3.0e-06 of their size."),
        (
            {"loss": imprint("y", 1.001), "gradients": imprint("y", -1)},
            "operation",
            "gradients (by 200%)",
        ),
        ({"loss": imprint("y", 1.001)}, "operation", "1 in run A and 1.001 in run B"),
        ({"loss": {"digest": "y"}}, "operation", "NaN or infinity in one run"),
        ({"loss": imprint("y"), "batch": imprint("y")}, "data", "The input batches differ"),
        ({"loss": imprint("y"), "generators": {"torch": "y"}}, "generator", "generator of torch"),
    ],
)
def test_the_coarse_evidence(runs, changes, kind, said):
    result = runs(steps(3), changed(steps(3), 2, **changes))
    assert result.first.kind == kind and said in render(result, "text")


def test_an_unused_generator_is_not_blamed(runs):
    a, b = ([step(n, generators={"numpy": state}) for n in (1, 2, 3)] for state in "ab")
    assert runs(a, changed(b, 2, loss=imprint("y"))).first.kind == "operation"


def test_traces_of_two_formats_are_not_compared(runs):
    for history in "xy":
        result = runs(one(steps(2), version=1), steps(2, history))
        assert result.verdict == "unknown" and "formats 1 and 2" in result.reason
    assert "format 1" in runs(*[one(steps(2), version=1)] * 2).not_compared[0]


def test_a_curve_is_bounded_and_holds_the_first_difference(runs):
    curve = runs(steps(2500), steps(1001) + steps(2500, "y")[1001:]).tracks[0].curve
    assert len(curve) < 1030 and {1, 1002, 2500} <= {point.step for point in curve}


def test_nan_in_both_runs_is_noted(runs):
    both = changed(steps(3), 2, loss=imprint("nan", math.nan))
    assert (result := runs(both, both)).verdict == "same" and "at step 2" in result.notes[0]


def test_settings_are_those_of_the_step_that_differs(runs):
    on = {"value": True, "default": False, "right": "owner", "path": "/b/fast.py", "line": 3}
    later = settings(switches={"cudnn_benchmark": on}, environment={"OMP_NUM_THREADS": "2"})
    b = [settings(), step(1), later, step(2, "y"), settings(devices=["cuda"]), step(3, "y")]
    result = runs([settings(), *steps(3)], b)
    assert [(d.what, d.a, d.b, *map(str, d.places)) for d in result.differences] == [
        ("cudnn_benchmark", False, True, "/b/fast.py:3"),
        ("OMP_NUM_THREADS", None, "2"),
    ]
