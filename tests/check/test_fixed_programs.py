"""Programs do the same before and after `--fix`. Each kind runs in one process."""

import json

import pytest

from torchguard.cli import main

RUNNER = """
import json, os, runpy, sys, torch, torchguard
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.torch_state import access, snapshots

results, home = {}, os.getcwd()
for name in sorted(os.listdir("programs")):
    restore = snapshots.capture(SWITCHES.values())
    sys.path.insert(0, folder := os.path.join(home, "programs", name))
    sys.modules.pop("other", None)
    torch.manual_seed(0)
    try:
        result = runpy.run_path(os.path.join(folder, "program.py"), run_name="__main__").get("out")
    except Exception as error:
        result = f"raised {type(error).__name__}"
    state = [access.read(switch) for switch in SWITCHES.values()]
    results[name] = repr(result), state, torch.is_anomaly_check_nan_enabled(), torch.rand(1).item()
    restore()
    sys.path.pop(0)
print(json.dumps(results))
"""
HEAD = "import dataclasses, torch\nfrom dataclasses import dataclass\n"
NORM = "@dataclass\nclass Norm:\n    mean: object = torch.zeros(2)\n"
SIZED = NORM.replace("(2)", "(n)")
OUT = "out = Norm().mean\n"

SAFE_DEFAULTS = {
    "plain": NORM + OUT,
    "constant": "n = 3\n" + SIZED + OUT,
    "comprehension": NORM.replace("zeros(2)", "tensor([i / 2 for i in range(3)]).half()") + OUT,
    "dtype_given": NORM.replace("2)", "2, dtype=torch.half)")
    + "torch.set_default_dtype(torch.double)\n"
    + OUT,
    "instance_reads": NORM + "    def get(self) -> 'Norm': return self.mean\nout = Norm().get()",
    "subclass": NORM + "@dataclass\nclass Sub(Norm):\n    x: int = 1\nout = Sub()",
    "parts_compared": NORM + "out = Norm().mean.shape == Norm().mean.shape, Norm().mean == 0",
    "field_aliased": "from dataclasses import field as f\n"
    + NORM.replace("torch.zeros(2)", "f(default=torch.ones(1), repr=False)")
    + "out = Norm(), Norm().mean",
    "field_shadowed": "from dataclasses import field\nfield = 3\n" + NORM + OUT,
    "field_a_parameter": "def make(field, dataclasses):\n    @dataclass\n    class Norm:\n"
    "        mean: object = torch.zeros(2)\n    return Norm().mean\nout = make(1, 2)",
    "field_imported_below": "del dataclasses\n" + NORM + "from dataclasses import field\n" + OUT,
}
UNSAFE_DEFAULTS = {
    "loop": "made = []\nfor n in (1, 2):\n    @dataclass\n    class Norm:\n"
    "        mean: object = torch.zeros(n)\n    made.append(lambda c=Norm: c())\nout = made[0]()",
    "deleted": "n = 3\n" + SIZED + "del n\n" + OUT,
    "rebound": "n = 3\n" + SIZED + "def f():\n    global n\n    n = 4\nf()\n" + OUT,
    "mutated": "n = [3]\n" + SIZED + "n.append(2)\n" + OUT,
    "later_dtype": NORM + "torch.set_default_dtype(torch.double)\n" + OUT,
    "random": NORM.replace("zeros", "randn") + "Norm()\n" + OUT,
    "counter": "n = iter([1, 2, 3])\n" + NORM.replace("(2)", "(next(n))") + OUT,
    "class_read": NORM + "out = Norm.mean",
    "read_by_name": NORM + "out = getattr(Norm, 'mean')",
    "read_by_cls": NORM + "    @classmethod\n    def get(cls): return cls.mean\nout = Norm.get()",
    "read_by_type": NORM + "out = type(Norm()).mean",
    "read_elsewhere": NORM + "import other\nout = other.mean()",
    "read_by_subclass": NORM + "class Sub(Norm): pass\nout = Sub.mean",
    "fields_read": NORM + "out = dataclasses.fields(Norm)[0].default",
    "fields_of_instance": NORM + "out = dataclasses.fields(Norm())[0].default",
    "read_by_type_and_name": NORM + "out = getattr(type(Norm()), 'mean')",
    "drawing_base": "class Head(torch.nn.Linear): pass\n"
    + NORM.replace("torch.zeros(2)", "Head(1, 1)")
    + "out = Norm()",
    "no_init": NORM.replace("@dataclass", "@dataclass(init=False)") + OUT,
    "own_init": NORM + "    def __init__(self): pass\n" + OUT,
    "sibling": NORM + "    size: int = len(mean)\nout = Norm()",
    "annotated_again": NORM + "@dataclass\nclass Sub(Norm):\n    mean: torch.Tensor\nout = Sub()",
    "compared": NORM + "a, b = Norm(), Norm()\nout = a == b",
}
OTHER = "def mean():\n    from __main__ import Norm as N\n    return N.mean\n"

CUDNN = "from torch.backends import cudnn\non, off, word = bool(1), bool(0), 'hi'.lower()\n"
DETERMINISTIC = "torch.use_deterministic_algorithms"
SAFE_WRITES = {
    "expression": "cudnn.benchmark = not off",
    "one_line": "if on: cudnn.benchmark = on; cudnn.deterministic = True",
    "put_back": "old = cudnn.benchmark\ncudnn.benchmark = True\ncudnn.benchmark = old",
    "function": "def main():\n    cudnn.enabled = off\nif __name__ == '__main__':\n    main()",
    "choice": "torch.set_float32_matmul_precision(precision='high' if on else 'medium')",
    "option": "import argparse\np = argparse.ArgumentParser()\n"
    "p.add_argument('--speed', choices=['high', 'medium'], default='high')\n"
    "torch.set_float32_matmul_precision(p.parse_args([]).speed)",
    "dtype": "torch.set_default_dtype(torch.double)",
    "anomaly": "torch.autograd.set_detect_anomaly(on, check_nan=True)",
    **{
        f"warn_{mode}_{warn}": f"{DETERMINISTIC}({mode},  # why\n    warn_only={warn})"
        for mode in ("True", "on", "off", "off or on")
        for warn in ("True", "False", "on", "off")
    },
}
UNSAFE_WRITES = {
    "check_nan": "torch.autograd.set_detect_anomaly(True, check_nan=False)",
    "check_nan_by_position": "torch.autograd.set_detect_anomaly(True, False)",
    "unknown_word": "torch.set_float32_matmul_precision(word)",
    "wrong_word": "torch.set_float32_matmul_precision('hi')",
    "truthy": "torch.backends.mha.set_fastpath_enabled(len(word))",
    "chained": "out = cudnn.benchmark = True",
    "result_used": "out = torch.set_default_dtype(torch.double)",
    "unpacked": f"{DETERMINISTIC}(True, **dict(warn_only=True))",
    "caught": "try:\n    cudnn.benchmark = len(word)\nexcept RuntimeError:\n    out = 1",
    "name_taken": "torchguard = 1\ncudnn.benchmark = True\nout = torchguard",
}

GRAD = "\n    out = torch.is_grad_enabled(), torch.is_autocast_enabled('cpu')"
CONDITION = f"with torch.no_grad() and bool(1) and torch.autocast('cpu'):{GRAD}"


@pytest.fixture
def fix_and_run(project, forked, monkeypatch, capsys):
    """Gives each program's result before and after, once just the `safe` ones are rewritten."""

    def run(head, safe, unsafe, *options):
        sources = {name: f"#!python\n{head}{code}\n" for name, code in (safe | unsafe).items()}
        for name, source in sources.items():
            files = {"program.py": source, "pyproject.toml": ""}
            files |= {"other.py": OTHER} if "import other" in source else {}
            project.write({f"programs/{name}/{file}": text for file, text in files.items()})
        before = forked(RUNNER)
        for name, source in sources.items():
            monkeypatch.chdir(folder := project.root / "programs" / name)
            status = main(["check", "--fix", "--no-cache", *options])
            said, text = capsys.readouterr(), (folder / "program.py").read_text()
            outcome = (status, text != source, "fix offered, not applied: " in said.err)
            assert outcome == ((0, True, False) if name in safe else (1, False, True)), (text, said)
            assert text.count("# why") == source.count("# why")
        after = forked(RUNNER)
        assert (before.status, after.status) == (0, 0), before.stderr + after.stderr
        assert "raised" not in after.stdout
        return json.loads(before.stdout), json.loads(after.stdout)

    return run


def test_defaults(fix_and_run):
    before, after = fix_and_run(HEAD, SAFE_DEFAULTS, UNSAFE_DEFAULTS)
    assert after == before


def test_defaults_that_python_refused(fix_and_run):
    box = "@dataclass\nclass Box:\n    {}\nout = Box()"
    inner = "@dataclass\nclass Inner:\n    size: int = 2\n    tags: list = ['a']\n"
    safe = {
        "members": box.format("dict: int = 1\n    list: int = 2\n    a: 1 = {}\n    b: 1 = []"),
        "inner_class": box.format("@dataclass\n    class Job: pass\n    job: Job = Job()"),
        "nested": inner + box.format("a: Inner = Inner(3)") + "\nout = out, out == Box()",
    }
    before, after = fix_and_run(HEAD, safe, {})
    assert {result[0] for result in before.values()} == {"'raised ValueError'"}
    assert after["members"][0] == "Box(dict=1, list=2, a={}, b=[])"
    assert after["inner_class"][0] == "Box(job=Box.Job())"
    assert after["nested"][0] == "(Box(a=Inner(size=3, tags=['a'])), True)"


def test_bare_writes(fix_and_run):
    before, after = fix_and_run("import torch\n" + CUDNN, SAFE_WRITES, UNSAFE_WRITES, "--strict")
    assert after == before


def test_contexts(fix_and_run):
    safe = {"both": f"with torch.no_grad() and torch.autocast('cpu'):{GRAD}"}
    before, after = fix_and_run("import torch\n", safe, {"condition": CONDITION})
    assert (before["both"][0], after["both"][0]) == ("(True, True)", "(False, True)")
    assert after["condition"] == before["condition"]


@pytest.mark.parametrize("enabled", [True, False])
def test_neither_half_reports_what_a_fix_wrote(project, forked, monkeypatch, enabled):
    source = f"""
        import torch
        from torch.backends import cudnn, mkldnn
        from torchguard import enforce
        cudnn.benchmark = True
        cudnn.allow_tf32 = False
        cudnn.benchmark_limit = 3
        {"" if enabled else "cudnn.enabled = False"}
        with cudnn.flags(deterministic=True), mkldnn.flags(deterministic=True):
            print(cudnn.enabled, cudnn.benchmark, cudnn.allow_tf32, cudnn.deterministic)
    """
    assert forked(source).status == 1
    monkeypatch.chdir(project.root)
    assert main(["check", "--fix", "--no-cache"]) == 0
    assert main(["check", "--strict", "--no-cache"]) == 0
    fixed = forked((project.root / "main.py").read_text())
    assert fixed.check().stdout == f"{enabled} True False True\n"
