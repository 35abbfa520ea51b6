"""`dataclass-default` reports a generated field exactly where CPython refuses it."""

import random
import sys
import types

from tests.support.mypy_runs import CONFIG, FAST, findings, mypy

CLASSES, FIELDS = 120, 500
HEADER = "import collections, dataclasses, typing\nfrom dataclasses import dataclass, field\n"
BASES = ["object", "list", "dict", "tuple", "frozenset", "collections.OrderedDict"]
BODIES = [
    "def __eq__(self, other): return self is other",
    "def __hash__(self): return 0",
    "__hash__ = None",
    "size: int = 0",
]
LITERALS = """[] {} set() () (1,[]) None 0 'a' b'' bytearray() frozenset() [0]*2 dict(a=1) range(2)
    {1} collections.deque() collections.Counter() object() list""".split()  # noqa: SIM905


def run(name, source, monkeypatch):
    module = types.ModuleType(name)
    monkeypatch.setitem(sys.modules, name, module)
    exec(source, vars(module))
    return vars(module)


def random_class(rng, name, earlier):
    options = [f"{o}={rng.random() < 0.5}" for o in ("eq", "frozen", "unsafe_hash")]
    given = ", ".join(rng.sample(options, rng.randint(0, 3)))
    decorator = rng.choice(["", "@dataclass\n", *[f"@dataclasses.dataclass({given})\n"] * 2])
    bases = rng.choice([[], [], [rng.choice(BASES)], *(earlier[-8:] and [earlier[-8:]]) * 3])
    bases = rng.sample(bases, min(len(bases), rng.choice([1, 1, 2])))
    body = "".join(f"    {line}\n" for line in rng.sample(BODIES, rng.choice([0, 0, 1, 1, 2])))
    return (
        f"{decorator}class {name}({', '.join(bases)}):\n{body}    pass\n"
        f"SHARED_{name} = {name}()\n"
        f"def bare_{name}(): return {name}()\n"
        f"def typed_{name}() -> {name}: return bare_{name}()\n"
    )


def random_field(rng, names):
    name = rng.choice(names)
    forms = ("{}()", "{}()", "SHARED_{}", "bare_{}()", "typed_{}()", "{}")
    value = rng.choice([*(f"kinds.{form.format(name)}" for form in forms), rng.choice(LITERALS)])
    default = rng.choice(["{}", "{}", "field(default={})", "field(default_factory=lambda: {})"])
    annotation = (
        "object" if "field" in default else rng.choice(["object"] * 5 + ["typing.ClassVar"])
    )
    options = rng.choice(["", "(frozen=True)", "(slots=True)", "(kw_only=True)"])
    return (
        f"@dataclass{options}\nclass Holder:\n    value: {annotation} = {default.format(value)}\n"
    )


def test_generated_dataclasses(project, monkeypatch):
    rng, kinds, names = random.Random(0), HEADER, []
    namespace = run("kinds", HEADER, monkeypatch)
    while len(names) < CLASSES:
        source = random_class(rng, name := f"Kind{len(names)}", names)
        try:
            exec(source, namespace)
        except TypeError:  # Python has no such class, as one frozen below one that is not.
            continue
        kinds += source
        names.append(name)

    holders, refused = HEADER + "import kinds\n", set()
    namespace = run("holders", holders, monkeypatch)
    for index in range(FIELDS):
        source = random_field(rng, names).replace("Holder", f"Holder{index}")
        holders += source
        try:
            exec(source, namespace)
        except ValueError as error:
            assert "mutable default" in str(error)
            refused.add(holders.count("\n"))

    project.write(CONFIG | {"kinds.py": kinds, "holders.py": holders})
    found = findings(mypy(project, *FAST, "holders.py"))
    reported = {line for _, line, rule in found if rule == "dataclass-default"}
    assert FIELDS / 5 < len(refused) < FIELDS * 4 / 5
    assert [holders.splitlines()[line - 1] for line in sorted(reported ^ refused)] == []
