"""Files as people save them, notebooks, comments and bad input."""

import pytest

from tests.check.engine import FREEZE, WRITE, found, notebook, relative, run
from torchguard.analysis.tree import parsing
from torchguard.check import engine, outlines
from torchguard.check.decoding import SIZE_LIMIT, decode_source
from torchguard.model.findings import Span

LINE = '    x = "éé"; torch.backends.cudnn.benchmark = True'
TEXT = f"import torch\n\x0c\ndef f():\n{LINE}\n"
SAVED = {
    "plain": f"#\n{TEXT}".encode(),
    "bom": f"#\n{TEXT}".encode("utf-8-sig"),
    "crlf": f"#\n{TEXT}".replace("\n", "\r\n").encode(),
    "cr": f"# coding: cp1252\n{TEXT}".replace("\n", "\r").encode("cp1252"),
    "declared": f"# coding: latin-1\n{TEXT}".encode("latin-1"),
}
BAD = {
    "syntax": (b"x = 1\ndef f(:\n", 2, "cannot be parsed"),
    "bytes": (b"x = 1\ny = 2\nz = '\xe9'\n", 3, "0xe9 is not valid utf-8"),
    "undeclared": (b"# caf\xe9\n", 0, "save it as UTF-8"),
    "codec": (b"# coding: nonsense\n", 0, "nonsense"),
    "utf16": ("x = 1\n".encode("utf-16"), 0, "UTF-16"),
    "null": (b"x\0", 0, "null"),
    "sum": (b"x = 1" + b"+a" * 300_000, 0, "too deeply"),
    "signs": (b"x = " + b"-" * 50_000 + b"a", 0, "too deeply"),
    "calls": (b"import torch\ntorch" + b"()" * 100_000, 0, "too deeply"),
    "large": (b"#" * (SIZE_LIMIT + 1), 0, "10 MiB"),
}


@pytest.fixture(params=["fastest", "python"])
def parser(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(parsing, "_native_thread", lambda: None)


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_finding(project, parser, name):
    text, encoding = decode_source(SAVED[name])
    assert text.encode(encoding) == SAVED[name]
    [finding] = run(project.write({"a.py": SAVED[name]})).findings
    assert (finding.line, finding.source, finding.span) == (5, LINE, Span(15, 5, 45))


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_the_rest_are_checked(project, parser, name):
    data, line, cause = BAD[name]
    result = run(project.write({"bad.py": data, "good.py": WRITE + "import bad\n"}))
    [problem] = result.problems
    assert (relative(project, problem.path), problem.line) == ("bad.py", line)
    assert cause in problem.message
    assert [finding.path for finding in result.findings] == list(result.checked) != []
    assert run(project) == result


def test_the_longest_unscreened_chain_does_not_crash(project):
    project.write({"a.py": "x=a" + "+a" * 199_000, "b.py": "x=a" + ".b" * 199_000, "c.py": WRITE})
    done = project.run("torchguard", "check")
    assert done.returncode in (1, 2) and "c.py:4" in done.stdout and "Traceback" not in done.stderr


def test_a_dangling_link_is_named(project):
    (project.root / "a.py").symlink_to("gone.py")
    assert "cannot be read" in run(project).problems[0].message


@pytest.mark.parametrize(
    "line",
    ["x = 1  # type: not a type", 'assert sys.platform == "none"', "raise SystemExit('run')"],
)
def test_what_would_stop_mypy_or_python(project, parser, line):
    project.write({"a.py": f"import sys\n{line}\n{WRITE}"})
    assert found(project) == {("a.py", 6, "unscoped-flag")}


def test_a_notebook_is_an_entry_point_with_cells(project):
    cells = [
        "# Title",
        "%pip install torch\n!echo it's \\\n  (\nfiles = !ls\nimport torch\ntorch.ones?",
        "%%bash\ntorch.backends.cudnn.flags()",
        "pip install numpy",
        "torch.backends.cudnn.benchmark = True\nx = (7\n% 2)\nawait x",
        "%%time\nif x:\n    %cd ..\n" + FREEZE,
        "x = 1\ntorch.backends.cudnn.benchmark = False\n",
    ]
    result = run(project.write({"train.ipynb": notebook(*cells), "train.py": ""}))
    [finding] = result.findings
    assert (finding.rule, finding.cell, finding.line) == ("frozen-flag", 7, 2)
    assert finding.source == "torch.backends.cudnn.benchmark = False"
    assert finding.related[0].line == 4 and finding.related[0].message.startswith("cell 6: ")
    assert not result.problems


IPYTHON_CELLS = [
    "!a \\\n  b",
    "a[0]?",
    "a.b??\n?a\nnp.*load*?",
    "x[0] = !ls",
    "a, b = %time f(\\\n 1)",
    "x: list = !echo it's (",
    "/f 1",
    ",f a",
    ";f a b",
    "%%time?",
    "%%capture out\n!ls",
    "%%writefile a.txt\n(",
    "for a in b:\n    !echo {a} \\\n  more\n    %cd ..",
    "!ls\nx = '''\n!text\n'''  # why?\ny = (1\n  % 2, a\n  != b)",
    "  x = 1\n  !ls",
    ">>> if x:\n...     y = 1",
    "cd ..\nls -l\ntime = 3\nrun (1)",
    "async with a as b:\n    await b",
]


@pytest.mark.parametrize("cell", IPYTHON_CELLS)
def test_what_only_ipython_reads(project, parser, cell):
    project.write({"a.ipynb": notebook("import torch", cell, "x = 1\ntorch.no_grad()")})
    assert found(project) == {("a.ipynb", 2, "inert-context")}


def test_a_bad_cell_costs_only_itself(project):
    project.write({"a.ipynb": notebook("import torch", "x = 1\nf(", "torch.no_grad()", "1 +")})
    result = run(project)
    assert [(finding.cell, finding.line) for finding in result.findings] == [(3, 1)]
    assert [(problem.cell, problem.line) for problem in result.problems] == [(2, 2), (4, 1)]
    assert project.run("torchguard", "check").returncode == 2


def test_a_panic_leaves_the_file_to_pythons_parser(project, monkeypatch):
    def panic(*args, **options):
        raise BaseException("panic")

    monkeypatch.setattr(parsing.parse, "parse", panic)
    assert found(project.write({"a.py": WRITE})) == {("a.py", 4, "unscoped-flag")}


@pytest.mark.parametrize(("home", "step"), [(outlines, "summarize"), (engine, "check_module")])
def test_a_fault_of_our_own_costs_one_file(project, monkeypatch, home, step):
    real = getattr(home, step)

    def faulty(outline, *args, **options):
        return {}["gone"] if outline.name == "bad" else real(outline, *args, **options)

    monkeypatch.setattr(home, step, faulty)
    result = run(project.write({"bad.py": WRITE, "a.py": WRITE + "import bad\n"}))
    [problem], [finding] = result.problems, result.findings
    assert problem.path.endswith("bad.py") and "KeyError" in problem.message
    assert finding.path.endswith("a.py")


def test_bad_notebooks(project):
    files = {"a.ipynb": "{", "b.ipynb": "[]", "c.ipynb": notebook("x = 1", "x = 1\ndef f(:")}
    other = notebook("x <- c(1,,", kernelspec={"language": "R"})
    a, b, c = run(project.write(files | {"r.ipynb": other, "new.ipynb": ""})).problems
    assert "invalid JSON" in a.message and "format 4" in b.message
    assert c.line == 2 and c.message.startswith("cell 2: cannot be parsed")


def test_unused_ignores(project):
    text = (
        WRITE.rstrip()
        + """  # torchguard: ignore[unscoped-flag]
a = 1  # torchguard: ignore[unscoped-flag]
b = 1  # torchguard: ignore
c = "# torchguard: ignore[unscoped-flag]"
d = 1  # torchguard: ignore[partial-seed]
e = 1  # torchguard: ignore[unscoped-falg]
"""
    )
    config = '[tool.torchguard]\nper-file-ignores = { "a.py" = ["partial-seed"] }\n'
    project.write({"a.py": text, "pyproject.toml": config})
    assert found(project) == set()
    unused = {("a.py", line, "unused-ignore") for line in (5, 9)}
    assert found(project, strict=True) == unused
    assert found(project, strict=True, ignore=frozenset({"unused-ignore"})) == set()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_notebooks_as_editors_save_them(project, encoding):
    cell = "import torch\ntorch.no_grad()"
    texts = {"a.ipynb": notebook(cell), "empty.ipynb": "", "blank.ipynb": "\r\n"}
    project.write({name: text.encode(encoding) for name, text in texts.items()})
    assert found(project) == {("a.ipynb", 2, "inert-context")}
