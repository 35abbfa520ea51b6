"""Which changes the HTML report draws as leaks, and which processes it folds."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from torchguard.model.findings import Place
from torchguard.model.record import GROUNDS
from torchguard.records.timeline import EndState, HeldValue, TimedChange, Timeline
from torchguard.report.formats.html.timeline_charts import charts
from torchguard.report.result import Run

SWITCH = "cudnn_benchmark"


def process(*writes, rank=None, ended=True):
    """Each write is (right, new value[, count]); they stand on lines 1, 2 and so on."""
    changes, old = [], False
    for line, (right, new, *count) in enumerate(writes, 1):
        changes.append(TimedChange(line, SWITCH, old, new, right, Place("a.py", line), *count))
        old = new
    return Timeline("node", 1, rank, 0, 9, ended, tuple(changes))


def state(line=None, value=True, ranks=()):
    held = (HeldValue(SWITCH, value, False, "scope", Place("a.py", line)),) if line else ()
    return EndState((), (), (), held, (), True, ranks=ranks)


def drawn(timelines, states=(), processes=1):
    return charts(
        Run((), None, processes, 0, (), (), (), (), (), (), 0, tuple(states), tuple(timelines))
    )


@pytest.mark.parametrize(
    ("writes", "end", "kind", "value"),
    [
        ([("violation", True)], state(1), "leak", "True"),
        ([("installed", True)], state(1), "leak", "True"),
        ([("scope", True)], state(1), "leak", "True"),
        ([("scope", True, 2), ("undo", False)], state(1), "leak", "True"),
        ([("owner", True), ("installed", False)], state(), "leak", "False"),
        ([("violation", True), ("scope", False), ("undo", True)], state(1), "leak", "True"),
        ([("scope", True, 9), ("undo", False, 9)], state(), "scope", "True"),
        ([("scope", True)], state(), "scope", "True"),
        ([("scope", True)], state(7), "scope", "True"),
        ([("installed", True), ("installed", False)], state(), "scope", "True"),
        ([("violation", True)], state(), "scope", "True"),
        ([("api", True), ("scope", False), ("undo", True)], state(1), "chosen", "True"),
        ([("violation", True), ("owner", False)], state(2, False), "chosen", "False"),
        ([("owner", True, 3), ("owner", False, 2)], state(1), "chosen", "True"),
        ([("allowed", True)], state(1), "chosen", "True"),
    ],
)
def test_the_final_state_decides_what_leaked(writes, end, kind, value):
    [chart] = drawn([process(*writes)], [end])
    [lane] = chart.lanes
    assert (lane.kind, lane.outcome.value) == (kind, value)
    assert sum(bar.lasts for bar in lane.bars if bar.kind == kind) == (kind != "scope")


def test_a_scope_that_was_cut_off_is_no_leak():
    [chart] = drawn([process(("scope", True), ended=False)])
    assert [lane.kind for lane in chart.lanes] == ["open"]


def test_a_workers_change_is_not_called_put_back_on_its_parents_word():
    [chart] = drawn([process(("violation", True))], [state()], processes=2)
    assert [lane.kind for lane in chart.lanes] == ["open"]


def test_the_one_rank_that_leaked_comes_first():
    others = tuple(rank for rank in range(1024) if rank != 700)
    timelines = [process(("scope", True), rank=rank) for rank in range(1024)]
    found = drawn(timelines, [state(ranks=others), state(1, ranks=(700,))])
    assert [(c.ranks, c.leaks) for c in found] == [([700], [SWITCH]), (list(others), [])]


@pytest.mark.parametrize(
    ("seed", "shown"),
    [(lambda r: 7, "7"), (lambda r: 7 + r, "7 + rank"), (lambda r: r * r, "0, 1, 4 and 5 more")],
)
def test_ranks_fold_whatever_their_seeds(seed, shown):
    changes = [
        TimedChange(1, "all", None, seed(rank), "api", Place("a.py", 1), is_seed=True)
        for rank in range(8)
    ]
    [chart] = drawn(
        Timeline("node", 1, r, 0, 9, True, (change,)) for r, change in enumerate(changes)
    )
    assert (chart.lanes[0].outcome.value, chart.lanes[0].outcome.times) == (shown, 8)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.sampled_from([*GROUNDS, "later"]), st.booleans()), min_size=1),
    st.integers(0, 5),
    st.booleans(),
)
def test_every_step_is_listed_and_every_bar_can_be_seen(writes, line, ended):
    [chart] = drawn([process(*writes, ended=ended)], [state(line)])
    [lane] = chart.lanes
    assert len(lane.rows) == len(writes)
    for bar in lane.bars:
        assert bar.x >= 0 and bar.x + bar.width < 100.1
        assert bar.width >= (2 if bar.lasts else 1)
