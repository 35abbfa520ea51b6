"""Gives a pytest test, fixture or module its name and source line in a finding."""

import inspect
from functools import partial
from typing import Any

import pytest

from torchguard.guard.testing.periods import Actor
from torchguard.model.findings import Place
from torchguard.process.unpatched import source_lines

_WRAPPED_SETUPS = {
    "unittest_setUpClass_fixture": ("setUpClass",),
    "unittest_setup_method_fixture": ("setup_method",),
    "xunit_setup_module_fixture": ("setUpModule", "setup_module"),
    "xunit_setup_function_fixture": ("setup_function",),
    "xunit_setup_class_fixture": ("setup_class",),
    "xunit_setup_method_fixture": ("setup_method",),
}
"""How the names of the fixtures begin that pytest makes of these functions."""


def plain_id(node: pytest.Item | pytest.Collector) -> str:
    """Its id as a command line takes it, without the group that xdist may add."""
    chain = node.listchain()
    file = next((n for n, each in enumerate(chain) if isinstance(each, pytest.File)), None)
    if file is None:
        return node.nodeid
    return "::".join([chain[file].nodeid, *(each.name for each in chain[file + 1 :])])


def of_test(item: pytest.Item) -> Actor:
    return Actor(f"Test {item.nodeid}", item.nodeid, partial(_own_line, item))


def of_module(module: pytest.Collector) -> Actor:
    return Actor(f"Collecting {module.nodeid}", module.nodeid, partial(_own_line, module))


def of_fixture(fixture: pytest.FixtureDef[Any], node: Any, test: str) -> Actor:
    """`node` stands for the fixture's scope."""
    name = f"Fixture {fixture.argname} ({fixture.scope} scope)"
    function: object = fixture.func
    for prefix, setups in _WRAPPED_SETUPS.items():
        if fixture.argname.lstrip("_").startswith(prefix):
            holder = getattr(node, "cls", None) or node.module
            setup = next((setup for setup in setups if hasattr(holder, setup)), setups[0])
            name, function = f"{setup} of {node.nodeid}", getattr(holder, setup, None)
    return Actor(name, test, lambda: _definition(function) or _own_line(node))


def _own_line(node: Any) -> Place:
    line = node.location[1] if isinstance(node, pytest.Item) else None
    return _definition(getattr(node, "function", None)) or Place(str(node.path), (line or 0) + 1)


def _definition(function: Any) -> Place | None:
    """The line of the ``def``, below any decorators."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None:
        return None
    lines = source_lines(code.co_filename)[code.co_firstlineno - 1 :]
    starts = (n for n, line in enumerate(lines) if line.lstrip().startswith(("def ", "async def ")))
    is_decorated = bool(lines) and lines[0].lstrip().startswith("@")
    return Place(code.co_filename, code.co_firstlineno + (next(starts, 0) if is_decorated else 0))
