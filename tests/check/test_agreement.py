"""The checker finds what the plugin finds."""

import pytest

from tests.check.engine import found
from tests.conftest import Project
from tests.support.mypy_runs import CONFIG, FAST, expected, findings, mypy, read_cases
from torchguard.analysis.tree import parsing

FILES = read_cases()
STANDARD_CLASSES = """collections.deque collections.OrderedDict collections.ChainMap
    collections.UserList collections.UserDict collections.UserString pathlib.Path pathlib.PurePath
    array.array decimal.Decimal fractions.Fraction datetime.timedelta uuid.UUID random.Random
    weakref.WeakSet weakref.WeakValueDictionary queue.Queue asyncio.Queue threading.Lock
    io.StringIO http.cookies.SimpleCookie configparser.ConfigParser types.MappingProxyType
    ipaddress.IPv4Address logging.Logger unittest.mock.Mock collections.abc.Mapping
    collections.abc.MutableSet collections.abc.Sequence
    tracemalloc.Frame email.headerregistry.Address builtins.frozenset os.getcwd""".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("cases").resolve()).write(FILES)


def test_every_case(cases):
    assert found(cases, use_cache=False) == expected(FILES)


def test_every_case_under_the_parser_of_older_mypy(cases, monkeypatch):
    monkeypatch.setattr(parsing, "_native_thread", lambda: None)
    assert found(cases, use_cache=False) == expected(FILES)


def test_each_file_alone_gives_its_share(cases):
    alone = [found(cases, name) for name in FILES if name.endswith(".py")]
    assert set().union(*alone) == expected(FILES)


def test_classes_of_the_standard_library(project):
    text = "from dataclasses import dataclass\n"
    for number, name in enumerate(STANDARD_CLASSES):
        text += (
            f"import {name.rpartition('.')[0]}\nclass Sub{number}({name}): ...\n"
            f"@dataclass\nclass Plan{number}:\n"
            f"    own: object = {name}()\n    sub: object = Sub{number}()\n"
        )
    project.write({"defaults.py": text, **CONFIG})
    by_plugin = findings(mypy(project, *FAST, "defaults.py"))
    assert 10 < len(by_plugin) < len(STANDARD_CLASSES)
    assert found(project) == by_plugin
