"""The stubs as a package, and against the running torch."""

import ast
import json
from pathlib import Path

import pytest
import torch

from tools.generate import ROOT
from torchguard.model.pytorch.catalogue import SWITCHES, B

PACKAGE = ROOT / "stubs" / "torchguard_stubs" / "torch-stubs"
MODULES = {
    ".".join(("torch", *path.relative_to(PACKAGE).with_suffix("").parts)).removesuffix(
        ".__init__"
    ): path
    for path in PACKAGE.rglob("*.pyi")
    if path.stem != "_values"
}

# torch puts an object in most modules' place, which hides their names from stubtest.
PUBLIC_NAMES = """
import importlib.util, json, sys, types
import torch

def public(name):
    outer = importlib.import_module(name)
    names = set(vars(type(outer))) if type(outer) is not types.ModuleType else set()
    for key, value in vars(getattr(outer, "m", outer)).items():
        is_module = isinstance(value, types.ModuleType)
        home = value.__name__ if is_module else getattr(value, "__module__", name)
        if home.startswith(name) and key != "TYPE_CHECKING":
            names.add(key)
    return [key for key in names if not key.startswith("_")]

def is_present(name):
    return name in sys.modules or importlib.util.find_spec(name)

print(json.dumps({name: public(name) for name in sys.argv[1:] if is_present(name)}))
"""


def declared(statements):
    for node in statements:
        match node:
            case ast.If():
                yield from declared(node.body)
            case ast.ImportFrom():
                yield from (alias.name for alias in node.names if alias.asname)
            case ast.AnnAssign(target=ast.Name(name)):
                yield name
            case ast.FunctionDef(name) | ast.ClassDef(name):
                yield name


def test_the_wheel_installs_every_file_and_uninstalling_leaves_nothing(empty, wheel):
    def files(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    (empty.site / "neighbour.py").touch()  # Or pip removes the emptied site-packages too.
    before = files(empty.root)
    empty.install(wheel)
    assert files(empty.site / "torchguard_stubs" / "torch-stubs") == files(PACKAGE)
    (metadata,) = empty.site.glob("torchguard_stubs-*/METADATA")
    assert "Requires-Dist: torch" in metadata.read_text(encoding="utf-8")
    empty.pip("uninstall", "--yes", "torchguard-stubs")
    assert files(empty.root) == before


@pytest.mark.skipif(torch.__version__ < "2.13", reason="the stubs have names that 2.13 added")
def test_stubtest(stubbed):
    output = stubbed.check(
        "mypy.stubtest",
        "--mypy-config-file=backends-only.ini",
        f"--allowlist={Path(__file__).with_name('allowlist.txt')}",
        "--ignore-unused-allowlist",
        B,
    )
    assert output.startswith("Success"), output


def test_no_public_name_is_missing(project):
    done = project.run("python", "-c", PUBLIC_NAMES, *MODULES)
    assert done.returncode == 0, done.stderr
    for module, names in json.loads(done.stdout).items():
        tree = ast.parse(MODULES[module].read_text(encoding="utf-8"))
        assert names and set(names) - set(declared(tree.body)) == set(), module


def test_every_module_that_holds_a_switch_has_a_stub():
    paths = (switch.spelling.split(".") for switch in SWITCHES.values())
    holders = {".".join(path[:-1][:3]) for path in paths if path[1] == "backends"}
    assert holders == MODULES.keys() - {f"{B}.cudnn.rnn"}
