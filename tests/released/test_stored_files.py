"""What a release has stored opens, whole, in every later one. Never edit the samples."""

import json
from pathlib import Path

import pytest

from torchguard.cli import main
from torchguard.model import record
from torchguard.records import baseline
from torchguard.repro.parity import reference_file
from torchguard.repro.protocol import trace, watch
from torchguard.torch_state import saved_rng_state as saved_rng_state

SAMPLES = sorted(Path(__file__).parent.glob("format-*"))


def holds(now, then):
    """Whether `now` has all that `then` had. Objects may have gained keys."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def test_the_present_formats_have_a_sample():
    assert {f"format-{record.VERSION}", f"format-{baseline.VERSION}"} <= {s.name for s in SAMPLES}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_record_gives_the_report_that_it_gave(sample, capsys):
    assert main(["report", str(sample / "record"), "--format", "json"]) == 1
    now = json.loads(capsys.readouterr().out)
    then = json.loads((sample / "report.json").read_text())
    del then["run"]["folders"]
    for finding in then["findings"]:
        del finding["message"], finding["fix"]  # Their wording is no promise.
    assert holds(now, then)


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample.name)
def test_a_baseline_keeps_every_entry_and_still_matches(sample, project):
    text = (sample / "baseline.json").read_text()
    source = "import torch\n\ndef tune():\n    torch.backends.cudnn.benchmark = True\n"
    project.write({"baseline.json": text, "data.py": source, "train.py": ""})
    assert project.run("torchguard", "check").returncode == 1
    assert project.run("torchguard", "check", "--baseline", "baseline.json").returncode == 0
    project.run("torchguard", "check", "--baseline", "baseline.json", "--update-baseline")
    rewritten = json.loads((project.root / "baseline.json").read_text())
    assert holds(rewritten["findings"], json.loads(text)["findings"])


@pytest.mark.parametrize("version", range(1, saved_rng_state.VERSION + 1))
def test_saved_rng_state_go_on_as_they_did(version, forked):
    sample = Path(__file__).with_name(f"rng-state-{version}")
    main = """
        import json, random, numpy, torch, torchguard
        from unittest import mock

        # The sample is from a machine without devices.
        with mock.patch("torchguard.torch_state.private.devices.present", dict):
            torchguard.load_rng_state(json.load(open("saved.json")))
        sources = (None, torchguard.generator("train"))
        # For a smaller range, older releases of torch draw fewer bits.
        whole = [torch.randint(2**32, (), generator=source).item() % 2**31 for source in sources]
        derived = torchguard.generator("new").initial_seed()
        print(json.dumps([random.gauss(0, 1), numpy.random.randn(), *whole, derived]))
    """
    outcome = forked(main, {"saved.json": (sample / "saved.json").read_bytes()}).check_unguarded()
    assert outcome.stdout == (sample / "draws.json").read_text()


@pytest.mark.parametrize("version", range(1, trace.VERSION + 1))
def test_traces_part_where_they_did(version, capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name(f"trace-{version}"))
    assert main(["diff", "a", "b", "--format", "json"]) == 1
    then = json.loads(Path("diff.json").read_text())
    first = then["first_difference"]
    del then["notes"], first["message"], first["fix"], first["commands"], first["distance"]
    first.pop("size", None)  # A word for the distance, which no manual showed.
    assert holds(json.loads(capsys.readouterr().out), then)


@pytest.mark.parametrize("version", range(1, watch.VERSION + 1))
def test_a_close_watch_names_the_line_that_it_did(version, capsys, monkeypatch):
    monkeypatch.chdir(Path(__file__).with_name(f"watch-{version}"))
    assert main(["diff", "a", "b", "--format", "json"]) == 1
    first = json.loads(capsys.readouterr().out)["first_difference"]
    assert holds(first, {"path": "/project/main.py", "line": 4, "kind": "order", "certain": True})


@pytest.mark.parametrize("version", range(1, reference_file.VERSION + 1))
def test_a_reference_still_passes_its_program(version, preloaded):
    """This also holds how tensors are sketched and named, and what stands in for dropout."""
    sample = Path(__file__).with_name(f"parity-{version}")
    preloaded.write({"main.py": (sample / "main.py").read_text()})
    flags = "--format", "json", "--reference", str(sample / "reference.json")
    done = preloaded.run("torchguard", "parity", *flags, "--", "python", "main.py", "1e-5")
    result = json.loads(done.stdout)
    assert holds(result, {"verdict": "equivalent", "steps": 2, "own_precision": {"finite": True}})
    assert not [note for note in result["notes"] if "not compared" in note]
