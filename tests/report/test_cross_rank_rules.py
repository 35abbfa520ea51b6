"""Findings that are worked out from the records of several processes."""

from tests.support.records import process, tally
from torchguard.report.merging import read_runs

HERE = {
    "id": 1,
    "time": 102.0,
    "path": "/app/a.py",
    "line": 3,
    "source": "",
    "stack": [],
    "job": "",
}


def epoch(name, **changes):
    fields = {"epoch": name, "series": "s", "seed": 1, "seeds_workers": False, "trains": True}
    return {"event": "epoch", **HERE, "rank": None, **fields, **changes}


def stream(name, worker):
    fields = {"generator": "dataset.rng", "held": True, "state": "same", "items": ""}
    return {"event": "stream", "id": 1, "time": 102.0, "epoch": name, "worker": worker, **fields}


def split(rank, parts, **changes):
    return {"event": "split", **HERE, "rank": rank, "data": "d", "parts": parts, **changes}


def read(project, *nodes):
    """Each node is a folder, given as the files of its processes."""
    for node, files in enumerate(nodes):
        project.write({f"{node}/{number}.jsonl": file for number, file in enumerate(files)})
    return read_runs(str(project.root / str(node)) for node in range(len(nodes)))


def test_splits_are_compared_across_folders(project):
    (finding,) = read(project, [process(split(0, "a"))], [process(split(1, "b"))]).findings
    assert (finding.rule, finding.line, finding.occurrence.ranks) == ("rank-split", 3, (0, 1))


def test_a_split_that_only_one_rank_lived_to_make_is_no_difference(project):
    files = [process(split(0, "a")), process(split(0, "b")), process(split(1, "b"))]
    assert not read(project, files).findings


def test_a_stream_can_be_taken_back(project):
    files = [process(epoch("e")), process(stream("e", 0))]
    assert read(project, [*files, process(stream("e", 1))]).findings
    assert not read(project, [*files, process(stream("e", 1), tally(1, undone=1))]).findings


def test_a_damaged_epoch_is_named_and_its_streams_are_left_out(project):
    files = [process(epoch("e", line="3")), process(stream("e", 0)), process(stream("e", 1))]
    report = read(project, files)
    assert (report.findings, report.run.damaged_count) == ((), 1)
