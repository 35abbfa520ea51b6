"""What no hook can see about a seed: whether one is still to come, and where its value is from.

Functions are known by the objects that their names hold, so no choice of a name matters.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import torch

from torchguard.guard.attribution.frames import is_program_file
from torchguard.guard.attribution.source.bytecode import (
    Code,
    Load,
    function_in,
    functions_of,
    user_modules,
)
from torchguard.torch_state import seeds

_CALL_DEPTH = 2
_SEED_DRAWS = frozenset({
    "randint", "randrange", "getrandbits", "randbits", "randbelow", "integers", "choice", "rand",
    "random", "random_", "urandom", "uuid4", "time", "time_ns", "seed",
})  # fmt: skip
_WEIGHT_DRAWS = frozenset({
    "rand", "randn", "rand_like", "randn_like", "normal", "normal_", "uniform_", "orthogonal_",
    "trunc_normal_", "xavier_normal_", "xavier_uniform_", "kaiming_normal_", "kaiming_uniform_",
})  # fmt: skip


def is_seeding_helper(function: Code, depth: int = _CALL_DEPTH) -> bool:
    """Whether it seeds from a parameter, itself or through another helper."""
    return bool(function.parameters) and any(
        _seeds(function, load, depth)
        and any(map(function.is_parameter, function.sources(statement.loads[index + 1 :])))
        for statement in function.statements
        for index, load in enumerate(statement.loads[:-1])
    )


def seeds_everything(code: Code) -> bool:
    """Whether the function, or the top level, seeds the CPU anywhere."""
    return any(_seeds(code, load, _CALL_DEPTH) for load in _loads(code))


def is_constant(code: Code, offset: int, callers: Iterable[Code]) -> bool:
    """Whether the seed of this call is a literal, or is made of names that only get literals."""
    arguments = _seed_arguments(code, offset)
    around = [*callers, *functions_of(code.globals)]
    return arguments is not None and all(_is_constant(code, load, around) for load in arguments)


def is_drawn(calls: Iterable[tuple[Code, int]]) -> bool:
    """Whether the seed was drawn on the spot: by the first call's function, or by its callers."""
    for code, offset in calls:
        arguments = _seed_arguments(code, offset)
        sources = code.sources(code.statement_at(offset).loads if arguments is None else arguments)
        if any(_library_call(code, load) in _SEED_DRAWS for load in sources):
            return True
        if not any(code.is_parameter(load) and len(load.names) == 1 for load in sources):
            break
    return False


def draws_weights(code: Code, offset: int) -> bool:
    """Whether this statement uses what its function has drawn from one of torch's generators."""
    statement = code.statement_at(offset)
    sources = code.sources(statement.loads)
    return any(
        _library_call(code, load) in _WEIGHT_DRAWS
        and "generator" not in code.statement_at(load.offset).keywords
        for load in sources
    )


def may_restore_unseen(stack: Iterable[Code]) -> bool:
    """Whether the program may call a global generator's own `set_state`, which has no hook."""
    signs = {sign for code in stack for sign in _signs_of_restoring(code)}
    return len(signs | _signs_in_user_modules(len(sys.modules))) == 2


@lru_cache(maxsize=1)
def _signs_in_user_modules(how_many_are_loaded: int) -> frozenset[str]:
    functions = (code for module in user_modules() for code in functions_of(module))
    return frozenset(sign for code in functions for sign in _signs_of_restoring(code))


def _signs_of_restoring(code: Code) -> Iterator[str]:
    used, generators = code.code.co_names, (torch.default_generator, torch.cuda.default_generators)
    if "set_state" in used:
        yield "sets a state"
    is_near = any(n.startswith("default_generator") for n in used)
    if is_near or any(code.globals.get(name) is generators[0] for name in used):
        for load in _loads(code):
            # It is kept or passed on, or its state is used. To seed it is neither.
            names = load.names[:-1] if load.key in (".get_state", ".set_state") else load.names
            value = code.value(Load(load.offset, load.root, names))
            if value is generators[0] or value is generators[1]:
                yield "holds a global generator"


def _loads(code: Code) -> Iterator[Load]:
    return (load for statement in code.statements for load in statement.loads)


def _seed_arguments(code: Code, offset: int) -> list[Load] | None:
    """None if what is called is not known to seed."""
    loads = [load for load in code.statement_at(offset).loads if load.offset <= offset]
    seeders = [index for index, load in enumerate(loads) if _seeds(code, load, _CALL_DEPTH)]
    return loads[seeders[-1] + 1 :] if seeders else None


def _seeds(code: Code, load: Load, depth: int) -> bool:
    if load.names[-1] == "manual_seed" and len(load.names) > 1:
        owner = code.value(Load(load.offset, load.root, load.names[:-1]))
        if owner is torch.default_generator:
            return True
    if (function := function_in(code.value(load))) is None:
        return False
    if function in map(function_in, (torch.manual_seed, seeds.seed)):
        return True
    if not (depth and is_program_file(function.__code__.co_filename)):
        return False
    return is_seeding_helper(Code(function.__code__, function.__globals__), depth - 1)


def _is_constant(code: Code, load: Load, around: list[Code], depth: int = 4) -> bool:
    is_variable = len(load.names) == 1
    if not depth or load.root == "computed" or (is_variable and code.is_parameter(load)):
        return False
    stores = [(code, statement) for statement in code.assignments(load.key)]
    if load.root == "global" if is_variable else not stores:
        name = load.names[-1]
        for other in (other for other in around if name in other.code.co_names):
            is_own_global = is_variable and other.globals is code.globals
            keys = (name, f".{name}") if is_own_global else (f".{name}",)
            stores += [(other, each) for key in keys for each in other.assignments(key)]
    return (bool(stores) or type(code.value(load)) is int) and all(
        _is_constant(other, source, around, depth - 1)
        for other, statement in stores
        for source in statement.loads
        if source.root != "import"
    )


def _library_call(code: Code, load: Load) -> str | None:
    """A function's own name, or that of a method of an unknown object. Never a variable's."""
    value: Any = code.value(load)
    if value is None:
        return load.names[-1] if load.is_method else None
    if (function := function_in(value)) and is_program_file(function.__code__.co_filename):
        return None
    is_compiled = type(value).__name__ in ("cython_function_or_method", "_Wrapper")
    is_function = is_compiled or type(value) in (FunctionType, BuiltinFunctionType, MethodType)
    return str(value.__name__) if is_function else None
