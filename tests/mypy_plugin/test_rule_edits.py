"""What the rules learn about values in other modules is the same with a warm cache."""

from tests.mypy_plugin.test_edits import save
from tests.support.mypy_runs import CONFIG, FAST, findings, mypy

USER = """\
import torch
from pkg.near import NORM, SEED, Base, Head, Loader, block, context, draw
def a(head=Head()): ...
def b(norm=NORM): ...
def c(layers=block()): ...
def d(): torch.manual_seed(SEED)
def e(data): return Loader(data, shuffle=True)
def f(): context()
def g(): draw(0)
class H(Base):
    def prepare(self): torch.manual_seed(0)
def i(args): return torch.Generator().manual_seed(hash(args.tag))
"""

# No edit changes a type that the user sees, so mypy has no reason of its own to recheck.
FAR = """\
import torch, unittest
class Head(torch.nn.Module):
    def __init__(self):
        self.layer = torch.nn.{}
NORM = torch.nn.LayerNorm(2, elementwise_affine={})
def block():
    return torch.nn.Sequential(torch.nn.{})
SEED = {}
class Loader(torch.utils.data.{}): ...
context = torch.{}
def draw(seed):
    with torch.{}:
        torch.manual_seed(seed)
class Base(torch.{}): ...
def options(parser):
    parser.add_argument("--tag", type={})
"""
EDITS = [
    ("ReLU()", "Linear(2, 2)", "shared-default"),
    ("False", "True", "shared-default"),
    ("ReLU()", "Linear(2, 2)", "shared-default"),
    ("int(input())", "7", "global-reseed"),
    ("Dataset", "DataLoader", "missing-generator"),
    ("get_num_threads", "no_grad", "inert-context"),
    ("random.fork_rng()", "no_grad()", "global-reseed"),
    ("testing.TestCase", "nn.Module", "global-reseed"),
    ("int", "str", "unstable-seed"),
]
LINES = (3, 4, 5, 6, 7, 8, 9, 11, 12)


def test_each_edit_two_imports_away_brings_its_finding(project):
    passing_on = "import NORM, SEED, Base, Head, Loader, block, context, draw"
    project.write(CONFIG | {"pyproject.toml": "[tool.torchguard]\nstrict = true"})
    project.write({"user.py": USER, "pkg/__init__.py": ""})
    project.write({"pkg/near.py": f"from pkg.middle {passing_on}"})
    project.write({"pkg/middle.py": f"from pkg.far {passing_on}"})
    for done in range(len(EDITS) + 1):
        choices = [edit[index < done] for index, edit in enumerate(EDITS)]
        save(project, {"pkg/far.py": FAR.format(*choices)}, done)
        wanted = {("user.py", LINES[index], EDITS[index][2]) for index in range(done)}
        assert findings(mypy(project, *FAST, "user.py", "pkg")) == wanted
