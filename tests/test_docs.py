"""What the manual shows is what happens, and its links lead somewhere."""

import argparse
import re
import shlex
import shutil
import sys
from importlib import import_module

import pytest

from tests.support.warm_cache import sharing_torch
from tools.generate import ROOT, generated
from torchguard.cli import COMMANDS
from torchguard.model.config_file import find_config
from torchguard.records.baseline import load_baseline

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# The examples of the generated pages are tried at their source, by test_rule_examples.py.
WRITTEN = sorted(set(PAGES) - generated().keys())
FENCED = re.compile(r"^ *```(\S*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
TRIED = set()


def blocks(page, language):
    return [text for kind, text in FENCED.findall(page.read_text("utf-8")) if kind == language]


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def each_page_with(language):
    """Gives a test the `examples` of each page that has blocks in `language`."""
    TRIED.add(language)
    found = {page.name: examples for page in WRITTEN if (examples := blocks(page, language))}
    assert found, f"no page has a {language} block"
    return pytest.mark.parametrize("examples", found.values(), ids=found)


def check_command(line):
    """What the line names of this project exists, and torchguard's parsers take its arguments."""
    words = shlex.split(line, comments=True)
    while re.match(r"[A-Z_]+=", words[0]):
        words.pop(0)
    match words:
        case ["torchguard", name, *rest] | ["python", "-m", "torchguard", name, *rest]:
            assert name in COMMANDS, line
            parser = argparse.ArgumentParser(prog=line, allow_abbrev=False)
            import_module(f"torchguard.cli.{name}").add_arguments(parser)
            parser.parse_args(rest)
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text("utf-8"), line
        case ["python", "-m", module, *_] if module.startswith(("benchmarks.", "tools.")):
            assert (ROOT / f"{module.replace('.', '/')}.py").exists(), line
        case ["python", script, *_] if script.endswith(".py"):
            assert (ROOT / script).exists(), line
        case ["python", "-m", "pytest", path]:
            assert (ROOT / path).exists(), line
        case ["pytest", *options]:
            assert options == ["--torchguard"], line
        case ["mypy", *options]:
            assert options[:2] == ["--plugin", "torchguard"], line
        case _:
            assert words[:2] == ["pip", "install"], f"nothing checks the command {line}"


def test_no_block_goes_untried():
    for page in WRITTEN:
        assert {kind for kind, _ in FENCED.findall(page.read_text("utf-8"))} <= TRIED, page.name
        assert "```" not in prose(page), page.name


@each_page_with("python")
def test_a_pages_python_is_one_program_that_the_guard_accepts(examples, forked):
    program = "\n".join(examples)
    calls = "".join(f"{name}()\n" for name in re.findall(r"^def (test_\w+)", program, re.MULTILINE))
    forked(f"import torchguard.enforce\n{program}{calls}").check()


@each_page_with("toml")
def test_settings_load(examples, project):
    for text in examples:
        project.write({"pyproject.toml": text})
        assert find_config(str(project.root)).path == str(project.root / "pyproject.toml")


@each_page_with("json")
def test_baselines_load(examples, project):
    for text in examples:
        load_baseline(str(project.write({"known.json": text}).root / "known.json"))


@each_page_with("text")
def test_the_layout_names_real_folders(examples):
    parents = {-2: ROOT}
    for line in "".join(examples).splitlines():
        depth = len(line) - len(line.lstrip())
        for name in re.findall(r"\S+/(?= |$)", line):
            parents[depth] = parents[depth - 2] / name
            assert parents[depth].is_dir(), line


@each_page_with("sh")
def test_commands_parse(examples):
    for line in "".join(examples).splitlines():
        check_command(line)


def test_commands_in_prose_parse():
    for page in PAGES:
        for span in re.findall(r"`([^`]+)`", prose(page)):
            if re.fullmatch(r"torchguard \w+", span):  # It only names the command.
                assert span.split()[1] in COMMANDS
            elif re.match(r"([A-Z_]+=\S+ )*(torchguard|make|python) [\w-]", span):
                check_command(span)


@each_page_with("console")
@pytest.mark.usefixtures("preloaded")
def test_the_demo_passes_and_prints_what_is_shown(examples, project, tmp_path_factory):
    leftovers = shutil.ignore_patterns(".*", "__pycache__")
    shutil.copytree(ROOT / "examples", project.root, ignore=leftovers, dirs_exist_ok=True)
    with sharing_torch(project.root / ".mypy_cache", tmp_path_factory):
        result = project.run(sys.executable, "demo.py")
    assert result.returncode == 0, result.stdout + result.stderr
    for shown in examples:
        # "..." stands for lines of the same command's output.
        pattern = r"(?:(?!\$ ).*\n)*".join(map(re.escape, shown.split("...\n")))
        assert re.search(pattern, result.stdout), shown


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    titles = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_every_link_resolves():
    broken = []
    for page in PAGES:
        for path, anchor in links(page):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    listed = {path for path, _ in links(ROOT / "README.md")}
    assert {f"docs/{page.name}" for page in (ROOT / "docs").glob("*.md")} <= listed
