"""Advice is true: each kind is taken from a real finding, followed, and the result is run."""

import json
import re
import textwrap

import pytest

from tests.support.programs import WARN
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.rules import advice

WRITES = [
    "torch.use_deterministic_algorithms(a, warn_only=True)",
    "torch.use_deterministic_algorithms(True, warn_only=True)",
    "torch.use_deterministic_algorithms(mode=a or b, warn_only=b)",
    "torch.autograd.set_detect_anomaly(a, check_nan=False)",
    "torch.autograd.set_detect_anomaly(a, b)",
    "torch.backends.cudnn.benchmark = not b",
    "torch.backends.cudnn.allow_tf32 = not a",
    "torch.backends.cuda.matmul.allow_tf32 = a",
    'torch.set_float32_matmul_precision("high" if a else "highest")',
]
SEEN = """\
import torch, torchguard
from itertools import product
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.torch_state import access

NAMES = "deterministic_algorithms cudnn_benchmark cudnn_allow_tf32 float32_matmul_precision".split()

def seen():
    anomaly = torch.is_anomaly_enabled() and (True, torch.is_anomaly_check_nan_enabled())
    return anomaly, [access.read(SWITCHES[name]) for name in NAMES]

def reset():
    torch.autograd.set_detect_anomaly(False)
    torchguard.set_flags(**{name: SWITCHES[name].default for name in NAMES})
"""


def fixes(half, project, forked, library, calls):
    """What `half` advises for lib.py, in the order of its lines."""
    project.write({"lib.py": library})
    if half == "guard":
        found = forked(f"import torchguard.enforce, lib\n{calls}\n", env=WARN).findings
        return [f.fix for f in sorted(found, key=lambda f: f.line) if f.path.endswith("lib.py")]
    done = project.run("torchguard", "check", "--strict", "--format", "json", "lib.py")
    return [finding["fix"] for finding in json.loads(done.stdout)["findings"]]


def ways(write, fix):
    """Each way that `fix` offers, as the body of a function that returns what it saw."""
    if saved := re.match(r'Save "(.*?)" first, and run "(.*?)" in a finally', fix):
        yield f"{saved[1]}\n{write}\ntry:\n    return seen()\nfinally:\n    {saved[2]}"
    for scope in re.findall(r'"(with .*?\):)"', fix):
        yield f"{scope}\n    return seen()"


def function(name, body):
    return f"def {name}(a, b):\n{textwrap.indent(body, '    ')}\n"


def test_a_scoped_write_does_what_the_bare_one_did(project, forked):
    library = "import torch\n" + "".join(function(f"f{i}", w) for i, w in enumerate(WRITES))
    calls = "".join(f"lib.f{i}(True, False); reset()\n" for i in range(len(WRITES)))
    advised = fixes("guard", project, forked, library, SEEN + calls)
    assert advised == fixes("check", project, forked, library, "")
    program = SEEN
    for write, fix in zip(WRITES, advised, strict=True):
        first, *others = ways(write, fix)
        assert "torchguard" not in first
        for way in (first, *others):
            program += function("bare", f"{write}\nreturn seen()") + function("followed", way)
            program += (
                "for a, b in product([False, True], repeat=2):\n"
                "    before, inside = seen(), followed(a, b)\n"
                f"    assert seen() == before and inside == bare(a, b), {way!r}\n"
                "    reset()\n"
            )
    outcome = forked(program)
    assert outcome.status == 0, outcome.stderr


def test_the_plain_way_puts_every_switch_back_and_is_not_reported(forked):
    library, calls = "import torch\nseen = int\n", ""
    for name, switch in SWITCHES.items():
        other = next((c for c in reversed(switch.choices) if c != switch.default), None)
        if other is None or name.startswith(("preferred_", "quantized", "opt_einsum", "determ")):
            continue  # Their values depend on the build; the last is tested above.
        value = switch.as_code(other)
        write = (
            f"{switch.attribute} = {value}" if switch.attribute else f"{switch.spelling}({value})"
        )
        if "finally" in (way := next(ways(write, advice.unscoped_flag({switch: value}).fix))):
            library += function(name, way)
            calls += f"""if access.exists(switch := SWITCHES["{name}"]):
    before = access.read(switch)
    lib.{name}(0, 0)
    assert access.read(switch) == before, switch.name
"""
    assert library.count("finally") > 15
    forked(f"import torchguard.enforce, lib\n{SEEN}{calls}", {"lib.py": library}).check()


@pytest.mark.parametrize("half", ["check", "guard"])
def test_epochs_differ_once_the_seed_is_moved_or_varied(half, project, forked):
    def epochs(before, inside):
        loop = f"{before}\nfor epoch in range(3):\n    {inside}\n    yield torch.rand(1).item()"
        return "import torch\n" + function("epochs", loop)

    run = "print(len({*lib.epochs(0, 0)}))"
    [fix] = fixes(half, project, forked, epochs("", "torch.manual_seed(0)"), run)
    assert fix == "Seed once, before the loop, or add the loop's counter to the seed"
    for library in (epochs("torch.manual_seed(a)", "pass"), epochs("", "torch.manual_seed(epoch)")):
        outcome = forked(f"import torchguard.enforce, lib\n{run}", {"lib.py": library})
        assert outcome.check().stdout == "3\n"


@pytest.mark.parametrize("half", ["check", "guard"])
def test_a_loader_built_each_epoch_gets_a_new_order(half, project, forked):
    library = (
        "from torch.utils.data import DataLoader\n"
        "def order(): return [int(i) for i in DataLoader(range(30), shuffle=True)]\n"
    )
    [fix] = fixes(half, project, forked, library, "lib.order()")
    offered = re.fullmatch(r"Make one generator at start-up, (.*) or (.*), and pass it .*", fix)
    for made in offered.groups():
        main = f"""import torchguard.enforce, torch, lib
torchguard.seed(seed := 1)
lib.kept = {made}
print(len({{tuple(lib.order()) for epoch in range(3)}}))
"""
        followed = library.replace("True", "True, generator=kept")
        assert forked(main, {"lib.py": followed}).check().stdout == "3\n"


def test_items_and_hashes(project, forked):
    library = """import random, zlib
class Data:
    def __getitem__(self, index):
        random.seed(0)
        return random.random()
def draw(value: str):
    return random.Random(hash(value)).random()
"""
    per_item, hashed = fixes("check", project, forked, library, "")
    private = re.search(r"draw from (.*)", per_item)[1]
    stable, unstable = re.findall(r'"(.*?)"', hashed)
    followed = library.replace("random.seed(0)", "pass").replace(unstable, stable)
    project.write({"lib.py": followed.replace("random.random()", f"{private}.random()")})
    code = "import lib; print(lib.Data()[0], lib.Data()[1], lib.draw('a'))"
    first, second = (project.run("python", "-c", code, env={"PYTHONHASHSEED": s}) for s in "12")
    assert first.stdout == second.stdout and len({*first.stdout.split()}) == 3
