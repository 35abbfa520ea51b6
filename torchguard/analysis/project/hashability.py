"""Which classes have no hash, and so cannot be a dataclass default."""

from mypy import nodes as n

from torchguard.analysis.tree.names import Names
from torchguard.analysis.tree.outline import Namespace
from torchguard.analysis.tree.syntax import argument, as_code, has_unpacking, last_name

DATACLASS_DECORATORS = frozenset({"dataclasses.dataclass", "pydantic.dataclasses.dataclass"})
FROZEN_ATTRS = frozenset({"attr.frozen", "attrs.frozen"})
ANNOTATED_ATTRS = FROZEN_ATTRS | {
    "attr.dataclass",
    *(f"{package}.{name}" for package in ("attr", "attrs") for name in ("define", "mutable")),
}
"""These take an annotated name for a field without being told to."""
ATTRS_DECORATORS = ANNOTATED_ATTRS | {"attr.s", "attr.attrs", "attr.attributes"}
RECORD_DECORATORS = DATACLASS_DECORATORS | ATTRS_DECORATORS
_HARMLESS_DECORATORS = ("final", "total_ordering", "runtime_checkable")

_ARRAY_MAKERS = """array asarray zeros ones empty full eye identity arange linspace logspace diag
    zeros_like ones_like full_like stack concatenate random.rand random.randn"""

# These are known by name, so that the answer is the same where their package is not installed.
UNHASHABLE = {
    **{f"builtins.{name}": name for name in ("list", "dict", "set", "bytearray")},
    **{f"typing.{name}": name.lower() for name in ("List", "Dict", "Set")},
    **{f"collections.{name}": name for name in ("OrderedDict", "defaultdict", "deque", "Counter")},
    **{f"numpy.{name}": "ndarray" for name in ("ndarray", *_ARRAY_MAKERS.split())},
    **{f"pandas.{name}": name for name in ("DataFrame", "Series")},
    **dict.fromkeys(("typing.TypedDict", "typing_extensions.TypedDict"), "dict"),
    "builtins.sorted": "list",
    "builtins.dict.fromkeys": "dict",
    "argparse.Namespace": "Namespace",
    "types.SimpleNamespace": "SimpleNamespace",
    "pydantic.BaseModel": "BaseModel",
}
"""Classes, and functions that make their instances, with the name of the class."""

PLAIN_BASES = frozenset({"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"})


def class_hashing(scope: Namespace, names: Names) -> str:
    """What the class itself does about hashing: see `ClassFacts.hashing`."""
    assert isinstance(scope.node, n.ClassDef) and scope.parent
    if bindings := scope.bindings.get("__hash__"):
        value = bindings[-1].value
        if not (isinstance(value, n.NameExpr) and value.name == "None"):
            return "hashable"
        # Beside `__eq__`, a dataclass takes the None for Python's own, and may replace it.
        if "__eq__" not in scope.bindings or not scope.decorators:
            return "unhashable"
    for decorator in scope.decorators:
        name = (names.of(decorator, scope.parent) or "").removesuffix("()")
        if name in RECORD_DECORATORS:
            if outcome := _generated_hashing(decorator, frozen=name in FROZEN_ATTRS):
                return outcome
            break
    else:
        if any(last_name(d) not in _HARMLESS_DECORATORS for d in scope.decorators):
            return "unknown"
    # A metaclass, or pydantic's settings, may add a hash.
    if scope.node.keywords.keys() - {"total"} or scope.bindings.keys() & {"model_config", "Config"}:
        return "unknown"
    return "unhashable" if "__eq__" in scope.bindings else "inherited"


def _generated_hashing(decorator: n.Expression, *, frozen: bool) -> str | None:
    options = {"eq": "True", "frozen": str(frozen), "unsafe_hash": "False"}
    if isinstance(decorator, n.CallExpr):
        if has_unpacking(decorator) or argument(decorator, None, "hash", "cmp"):
            return "unknown"
        for option in options:
            if given := argument(decorator, None, option):
                options[option] = as_code(given)
    if not {*options.values()} <= {"True", "False"}:
        return "unknown"
    if options["unsafe_hash"] == "True":
        return "hashable"
    if options["eq"] == "False":
        return None
    return "hashable" if options["frozen"] == "True" else "unhashable"
