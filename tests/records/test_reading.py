"""From record files to a Report."""

import os
import tempfile
from pathlib import Path
from typing import get_args, get_type_hints, is_typeddict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.records import END, found, guarding, lines, process, start, tally
from torchguard.model import record
from torchguard.model.errors import ToolError
from torchguard.records.process_record import RECORD_EVENTS
from torchguard.records.runs import latest_run
from torchguard.report.formats import FORMATS, render
from torchguard.report.merging import read_runs

quick = settings(derandomize=True, deadline=None, database=None, max_examples=150)


def read(*files):
    with tempfile.TemporaryDirectory() as folder:
        for number, data in enumerate(files):
            Path(folder, f"{number}.jsonl").write_bytes(data)
        return read_runs([latest_run(folder)])


def test_the_latest_run_is_the_one_that_started_last(project):
    project.write({
        "a/1.jsonl": process(time=200.0),
        "z/1.jsonl": process(time=100.0),
        "z/late-worker.jsonl": process(time=300.0),
        "empty/notes.txt": "",
        ".gitignore": "*",
    })  # fmt: skip
    for first, second in ("az", "za"):
        os.utime(project.root / first, (1, 1))
        os.utime(project.root / second, (2, 2))
        assert latest_run(str(project.root)) == str(project.root / "a")
    assert latest_run(str(project.root / "z")) == str(project.root / "z")


def test_other_programs_json_lines_are_not_records(project):
    project.write({"run/1.jsonl": process(), "metrics.jsonl": '{"loss": 1}\n'})
    assert latest_run(str(project.root)) == str(project.root / "run")


def test_an_unreadable_latest_run_does_not_give_way_to_an_older_clean_one(project):
    project.write({"old/1.jsonl": process(), "new/1.jsonl": b'{"event": "sta'})
    with pytest.raises(ToolError, match=r"no line of the records in .*new can be read"):
        read_runs([latest_run(str(project.root))])


def test_one_mistake_in_many_processes_is_one_finding():
    report = read(
        process(found(worker=1), tally(2), tally(5), rank=1),
        process(found(id=7, worker=0), found(id=8, line=9), tally(3, id=8), rank=0),
    )
    shared, other = report.ordered()
    seen = shared.occurrence
    assert (shared.line, seen.count, seen.ranks, seen.workers) == (4, 6, (0, 1), (0, 1))
    assert (other.line, other.occurrence.count, other.occurrence.ranks) == (9, 3, (0,))
    assert (report.run.processes, report.run.ranks, report.run.unfinished) == (2, (0, 1), 0)


def test_the_blocked_sighting_speaks_and_other_messages_are_kept():
    warned = process(found(blocked=False, message="Warned", time=1.0))
    for files in ([warned, process(found())], [process(found()), warned]):
        (finding,) = read(*files).findings
        assert (finding.message, finding.occurrence.blocked) == ("It leaks", True)
        assert [place.message for place in finding.related] == ["also: Warned"]


@pytest.mark.parametrize(
    ("droppable", "tallies", "stands"),
    [
        (True, [(1, 1)], False),
        (True, [(3, 3), (1, 1)], False),
        (True, [(3, 2)], True),
        (True, [(3, 3), (1, 0)], True),
        (False, [(1, 1)], True),
    ],
)
def test_a_droppable_finding_lapses_only_if_always_undone(droppable, tallies, stands):
    files = (process(found(blocked=False, droppable=droppable), tally(*t)) for t in tallies)
    assert bool(read(*files).findings) is stands


def test_a_folder_given_twice_counts_once(project):
    project.write({"a/1.jsonl": process(found()), "b/1.jsonl": process(found())})
    report = read_runs(str(project.root / name) for name in ("a", "b", "b/../a"))
    assert report.findings[0].occurrence.count == 2


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"\0\0\0\n", "not valid JSON"),
        (b'{"event": "notice", "message": "\xff"}\n', "not valid JSON"),
        (b"[" * 100_000 + b"\n", "not valid JSON"),
        (b"[1]\n", "Expected `object`, got `array`"),
        (found(line="4"), "Expected `int`, got `str` - at `$.line`"),
        (found(stack=[3]), "at `$.stack[0]`"),
    ],
    ids=range(6),
)
def test_a_damaged_line_is_named_and_the_rest_is_read(line, cause):
    report = read(process(line, found(id=2, line=8)))
    assert [finding.line for finding in report.findings] == [8]
    (place,) = report.run.damaged
    assert place.line == 3
    assert cause in place.message


def test_a_record_cut_anywhere_keeps_its_whole_lines():
    whole, last = lines(start(), guarding(), found()), lines(found(id=2, line=8))
    for cut in range(1, len(last) - 1):
        report = read(whole + last[:cut])
        assert [finding.line for finding in report.findings] == [4]
        assert [(p.line, p.message) for p in report.run.damaged] == [(4, "cut short")]
        assert report.run.unfinished == 1


def test_much_damage_is_counted_but_not_all_named():
    run = read(process(b"?\n" * 30), process(b"?\n" * 30)).run
    assert (run.damaged_count, len(run.damaged)) == (60, 10)
    assert run.caveats()[-1] == "Skipped 60 damaged lines in all"


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(ToolError, match=r"1\.jsonl is in record format 2, .* torchguard 9\.0"):
        read(process(), process(version=2, torchguard="9.0"))


def test_every_event_of_the_format_has_a_reader():
    shapes = [get_type_hints(shape) for shape in vars(record).values() if is_typeddict(shape)]
    kinds = {kind for keys in shapes if "event" in keys for kind in get_args(keys["event"])}
    assert kinds and all(kind in RECORD_EVENTS for kind in kinds)


def test_unknown_events_and_keys_are_ignored():
    report = read(process({"event": "future"}, found(future=1), tally(9, id=99)))
    assert (report.findings[0].occurrence.count, report.run.damaged_count) == (1, 0)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_saved_again_on_windows_reads_the_same(encoding):
    data = process(found())
    report = read(data.decode().replace("\n", "\r\n\r\n").encode(encoding))
    assert (report.findings, report.run.damaged) == (read(data).findings, ())


def test_what_only_pythons_json_writes_is_read():
    odd = "/app/caf\udce9.py"
    state = {"event": "state", "time": float("inf"), "versions": {odd: odd}, "devices": [odd]}
    state |= {"initial_seed": 2**64 - 1, "seeds": [], "switches": {}}
    report = read(process(found(path=odd, time=float("nan")), state))
    assert ([finding.path for finding in report.findings], report.run.damaged) == ([odd], ())


def test_a_word_of_a_later_release_is_no_damage():
    seed = {"event": "seed", "id": 1, "time": 1, "seed": 0, "devices": "all", "right": "future"}
    run = read(process(seed | {"path": "/a.py", "line": 1})).run
    assert (run.damaged, run.timelines[0].changes[0].right) == ((), "future")


def test_zeros_at_the_start_spoil_only_their_line():
    report = read(bytes(20) + process(found())[20:])
    assert (len(report.findings), report.run.damaged_count) == (1, 1)


def test_what_the_guard_could_not_do_is_passed_on_once():
    notice = {"event": "notice", "time": 1.0, "message": "The disk was full"}
    data = lines(start(), guarding(unguarded=["cudnn_sdp"]), notice, END)
    assert read(data, data).run.caveats() == [
        "The disk was full",
        "Not guarded on this torch: cudnn_sdp",
    ]


@quick
@given(
    st.integers(0, 3),
    st.data(),
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("path"), inner),
        max_leaves=3,
    ),
)
def test_no_value_in_any_field_causes_a_crash(position, data, value):
    events = [start(), guarding(), found(worker=0, test="t"), tally(2)]
    key = data.draw(st.sampled_from(sorted(events[position].keys() - {"version", "event"})))
    events[position][key] = value
    report = read(lines(*events, found(id=5, rule="partial-seed")))
    for name in FORMATS:
        assert "partial-seed" in render(report, name)
