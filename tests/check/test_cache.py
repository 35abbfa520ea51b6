"""The cache saves work and never changes a result."""

import random

import pytest

from tests.check.engine import FREEZE, HASHABLE, UNHASHABLE, WRITE, found, run, user_of
from torchguard.check import cache, outlines

HELPER = "import torch\ndef prepare(n):\n    torch.manual_seed(n)\n"
VERSIONS = {
    "pkg/__init__.py": ["", FREEZE, "from pkg.core import *\n", "import torchguard.enforce\n"],
    "pkg/core.py": [HASHABLE, UNHASHABLE, HELPER, "def (", "from pkg.deep import *\n", FREEZE],
    "pkg/deep.py": [UNHASHABLE, HELPER, "\n" + FREEZE, "import pkg.user\n" + FREEZE],
    "pkg/user.py": [user_of("pkg.core"), user_of("pkg"), "import pkg.core\n" + WRITE, WRITE],
    "pkg/seeded.py": ["from pkg.core import prepare\nprepare(3)\n"],
    "pkg/fit.py": [f"{WRITE}f()\nprint()\n", WRITE],
    "cli.py": ["", "import pkg.fit\n", "import fire, pkg.fit\nfire.Fire(pkg.fit.f)\n"],
    "utils.py": [HASHABLE, UNHASHABLE],
    "run/utils.py": [HASHABLE, UNHASHABLE],
    "run/__init__.py": [""],
    "run/main.py": [user_of("utils"), f"import pkg\n{WRITE}for _ in 'a': f()\n"],
    "tests/test_a.py": ["", FREEZE, "\n" + FREEZE, "import pkg.deep\n", "\nimport pkg.deep\n"],
    "tests/test_b.py": ["import pkg.user\n", WRITE],
    ".gitignore": ["deep.py\n", "test_a.py\n", ""],
    "pyproject.toml": ["", "[tool.torchguard]\nstrict=true", "[tool.torchguard]\nowners=['pkg.*']"],
}


@pytest.fixture
def parsed(monkeypatch):
    modules, parse = [], outlines.parse_module

    def watched(source, path, module, **options):
        modules.append(module)
        return parse(source, path, module, **options)

    monkeypatch.setattr(outlines, "parse_module", watched)
    return modules


@pytest.mark.parametrize("seed", range(4))
def test_an_edit_script_gives_the_plain_results(project, seed):
    chance, results = random.Random(seed), set()
    project.write({name: chance.choice(texts).encode() for name, texts in VERSIONS.items()})
    for step in range(80):
        name = chance.choice(list(VERSIONS))
        if chance.random() < (0.7 if name == "run/__init__.py" else 0.15):
            (project.root / name).unlink(missing_ok=True)
        else:
            project.write({name: chance.choice(VERSIONS[name]).encode()})
        path = chance.choice([".", ".", "pkg", "run"])
        plain = run(project, path, use_cache=False)
        assert run(project, path) == plain, f"step {step}: {name}"
        results.add(plain.findings)
    assert len(results) > 3


def test_an_edit_rechecks_only_what_it_can_affect(project, parsed):
    project.write({"core.py": HASHABLE, "user.py": user_of("core"), "idle.py": "import core\n"})
    assert found(project) == set() and sorted(parsed) == ["core", "idle", "user"]
    parsed.clear()
    assert found(project.write({"core.py": HASHABLE + "# More.\n"})) == set()
    assert parsed == ["core"]
    assert found(project.write({"core.py": UNHASHABLE})) == {("user.py", 5, "dataclass-default")}
    assert parsed == ["core", "core", "user"]


def test_an_unchanged_run_imports_no_mypy(project):
    code = (
        "import sys; from torchguard.check.run import Request, check;"
        "print(len(check(Request(('.',))).findings), 'mypy' in sys.modules, 'torch' in sys.modules)"
    )
    project.write({"a.py": WRITE})
    outputs = [project.run("python", "-c", code).stdout for _ in range(2)]
    assert outputs == ["1 True False\n", "1 False False\n"]
    assert (project.root / cache.FOLDER / ".gitignore").read_text() == "*\n"


def test_other_checks_discard_the_cache(project, parsed, monkeypatch):
    run(project.write({"a.py": WRITE}))
    monkeypatch.setattr(cache, "_tool_digest", lambda: b"next release")
    run(project)
    assert parsed == ["a", "a"]


@pytest.mark.parametrize("spoil", [lambda b: b[:-9], lambda b: b.replace(b'"line":4', b'"line":1')])
def test_a_corrupt_cache_is_rebuilt(project, parsed, spoil):
    result = run(project.write({"a.py": WRITE}))
    for path in (project.root / cache.FOLDER).glob("[!.]*"):
        path.write_bytes(spoil(path.read_bytes()))
    assert run(project) == run(project) == result
    assert parsed == ["a", "a"]


def test_no_cache_is_written_where_it_is_unwanted_or_impossible(project):
    result = run(project.write({"a.py": WRITE}), use_cache=False)
    assert not (project.root / cache.FOLDER).exists()
    assert run(project.write({cache.FOLDER: "a file is in the way"})) == result


def test_progress_counts_every_file(project):
    project.write({"a.py": "import b\n", "b.py": ""})
    steps = []
    for _ in range(2):
        run(project, progress=lambda *step: steps.append(step))
    assert steps == [(1, 2), (2, 2)] * 2
