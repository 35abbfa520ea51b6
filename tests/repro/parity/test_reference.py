import copy
import json
import math
import random
import sys
from functools import cache

import pytest

from torchguard.cli import main
from torchguard.model.errors import ToolError
from torchguard.model.findings import Place
from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.parity.judge import ParityJudge
from torchguard.repro.parity.own_precision import own_distance
from torchguard.repro.parity.reference import Reference
from torchguard.repro.parity.reference_file import load_reference, reference_text
from torchguard.repro.parity.sketched_run import (
    ModelCall,
    ModuleValue,
    Sketch,
    SketchedRun,
    ValueKey,
    WeightSketch,
    folded,
)
from torchguard.repro.protocol.sketches import SUMS

HERE = Place("/home/private/train.py", 3)


def made(tensors=4, steps=4, micro=1, evaluations=0, rows=8, width=64, shape=(32, 32)):
    """A clipped run, with half as many modules again as tensors, as a Llama has."""
    source = random.Random(0)

    def sketch():
        sums = [source.gauss(0, 1) for _ in range(SUMS)]
        return Sketch(sums, math.hypot(*sums), source.uniform(1e-15, 1e-14))

    def value(module, side, width=width):
        key = ValueKey(module, 0, side, "", width)
        return ModuleValue(key, not module, rows if width else 1, sketch(), HERE)

    def call(number):
        inner = [value(m, side) for m in modules if number < 4 for side in ("in", "out")]
        values = [value("", "in"), *inner, value("", "out"), value("", "out", 0)]
        return ModelCall(values, number < 4)

    modules = [f"model.layers.{n // 13}.self_attn.part{n % 13}" for n in range(tensors * 3 // 2)]
    run = SketchedRun(steps, was_stopped=True, places={(1, "loss"): HERE})
    stages = [(n + 1, s) for n in range(steps) for s in ("unclipped", "gradients", "update")]
    for at in [(0, "initial"), *stages]:
        run.weights[at] = {
            f"{name}.weight": WeightSketch(sketch(), sketch(), shape) for name in modules[:tensors]
        }
    for step in range(1, steps + 1):
        run.calls[step, True], run.losses[step] = [call(n) for n in range(micro)], 1 / step
    for step in range(1, steps + 2) if evaluations else ():
        run.calls[step, False] = [call(n) for n in range(evaluations)]
    return run


def text_of(run, own=None):
    last = ComparedRun("/home/private", ("/home/private/python", "--token=secret"))
    return reference_text(Reference(last, 4, run, own or run))


@pytest.fixture
def stored(tmp_path):
    def store(run, own=None):
        (path := tmp_path / "reference.json").write_text(text_of(run, own))
        return load_reference(str(path))

    return store


def nudge(sketch):
    sketch.sums[5] += 1e-7


def is_equivalent(old, new):
    found = ParityJudge(old, new).judge()
    return not (found.first or found.gap) and found.largest < 1e-14


@pytest.mark.parametrize("options", [{}, {"micro": 3, "evaluations": 200}], ids=str)
def test_200_tensors_take_under_200_kb_and_each_result_still_decides(stored, tmp_path, options):
    run = made(200, **options)
    old = stored(run).lifted
    assert len((tmp_path / "reference.json").read_bytes().replace(b"\n", b"\r\n")) < 200_000
    found, whole = ParityJudge(old, run).judge(), ParityJudge(run, run).judge()
    assert found.first is None and found.largest < 1e-14
    assert [each[:3] for each in found.deciding] == [each[:3] for each in whole.deciding]
    assert old.calls[1, True][-1].is_whole
    nudge(run.weights[4, "update"]["model.layers.9.self_attn.part2.weight"].by_place)
    first = ParityJudge(old, run).judge().first
    assert (first.step, first.stage, first.module) == (
        4,
        "update",
        "model.layers.9.self_attn.part2",
    )


@pytest.mark.parametrize("count", [1, 2, 4])
def test_no_element_cancels_out_of_a_shorter_sketch(count):
    source = random.Random(0)
    for _ in range(500):
        signs = [source.choice((-0.25, 0.25)) for _ in range(SUMS)]
        assert math.hypot(*folded(signs, count)) > 1e-6


@pytest.mark.parametrize("place", [-1, -2], ids=["scalar", "rows"])
@pytest.mark.parametrize(("rows", "width"), [(8, 64), (1, 1)])
def test_a_change_in_one_of_many_merged_batches_is_found(stored, place, rows, width):
    run = made(evaluations=50, rows=rows, width=width)
    old = stored(run).lifted
    assert is_equivalent(old, run)
    nudge(run.calls[3, False][41].values[place].sketch)
    first = ParityJudge(old, run).judge().first
    assert (first.step, first.stage) == (3, "evaluation")


@pytest.mark.parametrize(("calls", "compared"), [(3, 3), (20, 16), (50, 50), (70, 50)])
def test_a_program_that_only_evaluates_may_be_stopped_at_another_call(stored, calls, compared):
    run = made(steps=0, evaluations=70)
    every = run.calls[1, False]
    run.calls[1, False] = every[:50]
    old = stored(run).lifted
    run.calls[1, False] = every[:calls]
    assert is_equivalent(old, run) and ParityJudge(old, run).judge().steps == compared


def test_calls_of_other_shapes_are_not_merged_past_a_place_to_cut(stored):
    run = made(steps=0, evaluations=14)
    for call in run.calls[1, False][11:]:
        call.values[-2].key = call.values[-2].key._replace(width=65)
    assert is_equivalent(stored(run).lifted, run)


def test_the_distance_at_own_precision_and_an_overflow_survive(stored):
    run = made()
    assert own_distance(stored(run).own, run) == (0, "")
    other = copy.deepcopy(run)
    nudge(next(iter(other.weights[1, "gradients"].values())).by_place)
    assert 0 < own_distance(stored(run).own, other)[0] < 1e-7
    next(iter(other.weights[3, "update"].values())).by_place.is_finite = False
    assert own_distance(stored(run, other).own, run)[0] == math.inf


def test_it_holds_no_path_no_command_and_no_small_input(stored):
    run = made(rows=1, width=4)
    before = text_of(run)
    for value in (v for calls in run.calls.values() for call in calls for v in call.values[:-2]):
        value.sketch, value.place = Sketch([7.0] * SUMS, 28.0), Place("/elsewhere/main.py", 9)
    run.places = {}
    assert before == reference_text(Reference(ComparedRun(""), 4, run, run))
    assert is_equivalent(stored(run).lifted, run)


def test_small_tensors_keep_too_few_sums_to_be_solved_for(stored):
    run = made(rows=2, width=8, shape=(3,))
    old = stored(run).lifted
    assert [len(v.sketch.sums) for v in old.calls[1, True][0].values] == [0] * 13 + [1, 1]
    assert {len(weight.by_place.sums) for weight in old.initial.values()} == {1}
    for value in run.calls[2, True][0].values:
        value.sketch.size *= 1.01
    nudge(next(iter(run.weights[2, "gradients"].values())).by_place)
    assert ParityJudge(old, run).judge().first.stage == "data"


def test_a_hidden_input_still_tells_that_shapes_differ(stored):
    old, new = made(steps=0, evaluations=1, rows=1, width=4), made(steps=0, evaluations=1, width=4)
    first = new.calls[1, False][0].values[0]
    first.key, new.was_stopped, old.was_stopped = first.key._replace(width=5), False, False
    found = ParityJudge(stored(old).lifted, new).judge()
    assert found.first is None and "other shapes" in found.gap


@cache
def good():
    return text_of(made())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_survives_crlf_and_a_bom(tmp_path, encoding):
    (path := tmp_path / "saved.json").write_bytes(good().replace("\n", "\r\n").encode(encoding))
    assert is_equivalent(load_reference(str(path)).lifted, made())


def test_a_changed_character_never_changes_what_is_read(tmp_path):
    source, path = random.Random(0), tmp_path / "saved.json"
    for place in source.sample(range(len(good()) - 12), 100):
        path.write_text(good()[:place] + "AB"[good()[place] == "A"] + good()[place + 1 :])
        with pytest.raises(ToolError):
            load_reference(str(path))


def without_line(text):
    lines = text.splitlines()
    return "\n".join(lines[:9] + lines[10:])


@pytest.mark.parametrize(
    ("spoil", "flags", "words"),
    [
        (lambda text: text[:900], "--reference r.json", "is damaged"),
        (without_line, "--reference r.json", "is damaged"),
        (lambda text: f"<<<<<<< HEAD\n{text}", "--reference r.json", "cannot be edited or merged"),
        (lambda text: text.replace('s": 4', 's": 9'), "--reference r.json", "saved with 4 steps"),
        (lambda text: text.replace('n": 1', 'n": 2'), "--reference r.json", "so upgrade it"),
        (lambda text: '{"version": 1, "findings": []}', "--reference r.json", "not a reference"),
        (lambda text: "", "--reference r.json", "not a reference"),
        (str, "--reference absent.json", "there is no reference"),
        (str, "--reference .", "cannot read"),
        (str, "--reference r.json --steps 2", "leave --steps out"),
        (str, "--reference r.json --output ./r.json", "would replace the reference"),
        (lambda text: "import torch", "--save r.json", "does not replace it"),
        (str, "--save .", "is a folder"),
    ],
)
def test_a_bad_file_is_an_error_before_anything_runs(
    tmp_path, monkeypatch, capsys, spoil, flags, words
):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "r.json").write_text(spoil(good()))
    assert main(["parity", *flags.split(), "--", "python", "-c", "pass"]) == 2
    assert words in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == spoil(good())


def test_an_unknown_verdict_leaves_the_file_alone(project):
    project.write({"r.json": good(), "main.py": "open('r.json', 'w').close()\n1 / 0"})
    done = project.run("torchguard", "parity", "--save", "r.json", "--", "python", "main.py")
    assert done.returncode == 2 and "Unknown" in done.stdout
    assert (project.root / "r.json").read_text() == good()


PROGRAM = """
    import os, sys, torch
    from torch import nn

    wanted = os.environ.get("ATEN_CPU_CAPABILITY")
    is_default = torch.backends.cpu.get_cpu_capability() in ("DEFAULT", "NO AVX")
    assert is_default == (wanted == "default")
    os.makedirs("out", exist_ok=True)  # Undone, so the reference must be written after that.
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Embedding(50, 32),
        nn.LayerNorm(32, eps=float(sys.argv[1])),
        nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True),
        nn.Linear(32, 50),
    )
    nn.init.trunc_normal_(model[3].weight, std=0.1)
    optimizer = torch.optim.AdamW(model.parameters())
    for step in range(9):
        tokens = torch.randint(50, (8, 12))
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten()).backward()
        optimizer.step()
"""


def test_it_passes_under_other_cpu_kernels_and_fails_on_another_epsilon(preloaded):
    import torch

    if torch.backends.cpu.get_cpu_capability() in ("DEFAULT", "NO AVX"):
        pytest.skip("torch has only one set of kernels for this CPU")
    preloaded.write({"main.py": PROGRAM})

    def parity(flags, *command):
        done = preloaded.run(
            "torchguard", "parity", "--format=json", *flags.split(), "--", *command
        )
        return done.returncode, json.loads(done.stdout)

    status, result = parity("--steps 3 --save out/r.json", "python", "main.py", "1e-5")
    assert (status, result["verdict"], result["steps"]) == (0, "saved", 3)
    # The kernels are chosen as torch is imported, so these runs need new interpreters.
    other = "env", "ATEN_CPU_CAPABILITY=default", sys.executable, "main.py"
    status, result = parity("--reference out/r.json", *other, "1e-5")
    assert (status, result["verdict"], result["steps"]) == (0, "equivalent", 3)
    assert result["own_precision"]["distance"] > 0
    status, result = parity("--reference out/r.json", "python", "main.py", "1e-6")
    first = result["first_difference"]
    assert (status, first["step"], first["stage"], first["module"]) == (1, 1, "forward", "1")
