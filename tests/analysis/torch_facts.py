"""Compares what the rules take for granted with the installed torch. Run as a program.

Prints the mismatches of each group as JSON. Each trial of global state has a process of its own.
"""

import inspect
import itertools
import json
import os
import pkgutil
import random
import types
import warnings
from functools import reduce

import torch
from torch import nn
from torch.nn.attention import SDPBackend

from torchguard.analysis.torch_facts import contexts, loaders
from torchguard.analysis.torch_facts import layers as stateful
from torchguard.model.pytorch import misspellings, tf32
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, SWITCHES
from torchguard.torch_state import access

MISSING = object()


def find(path):
    try:
        return reduce(getattr, path.split(".")[1:], torch)
    except AttributeError:
        return MISSING


def is_newer(path):
    """Whether it is absent, and so is a switch that came with it."""
    absent = (switch.spelling for switch in SWITCHES.values() if not access.exists(switch))
    home = path.removesuffix(".flags")
    is_its_own = (path == name or home == name.rpartition(".")[0] for name in absent)
    return find(path) is MISSING and any(is_its_own)


def in_child(trial, *arguments):
    if (pid := os.fork()) == 0:
        try:
            os._exit(0 if trial(*arguments) else 1)
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


def raises(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return True
    return False


def read(switch):
    return find(switch.attribute) if switch.attribute else find(switch.getter)()


def holder_names():
    for path in misspellings.HOLDERS:
        holder = find(path)
        if is_newer(path):
            continue
        if raises(AttributeError, setattr, holder, "novel", 1) != (
            path in misspellings.REFUSING_HOLDERS
        ):
            yield f"{path}: refusal"
        module = getattr(holder, "m", holder)
        for name in {*dir(holder), *dir(module)} - {"novel", "m"}:
            value = inspect.getattr_static(holder, name, getattr(module, name, None))
            home = getattr(value, "__module__", "") if callable(value) else path
            is_import = isinstance(value, types.ModuleType) and path not in value.__name__
            found = misspellings.misspelling(path, name)
            if found and found.kind != "function" and home == path and not is_import:
                yield f"{path}.{name} exists"
    for path in misspellings.SETTERS:
        if not callable(find(path)) and not is_newer(path):
            yield f"{path} is no function"
    for holder, word in itertools.product(("torch", "torch.cuda"), misspellings.STRAY_WORDS):
        if find(f"{holder}.{word}") is not MISSING:
            yield f"{holder}.{word} exists"
    # A back end that the table lacks must not be taken for a misspelling.
    for backend in pkgutil.iter_modules(torch.backends.__path__):
        if misspellings.misspelling("torch.backends", backend.name):
            yield f"{backend.name} is a back end"


def tf32_history(writes):
    state = tf32.Precisions()
    if torch.__version__ < "2.12":  # cuDNN starts at "tf32", and follows no parent.
        state = state.after(tf32.CUDNN, True)
    for switch, value in writes:
        if switch.attribute:
            holder, _, name = switch.attribute.rpartition(".")
            setattr(find(holder), name, value)
        else:
            find(switch.spelling)(value)
        state = state.after(switch, value)
        if any(state.refuses(old) != raises(RuntimeError, read, old) for old in tf32.LEGACY):
            return False
    entering = torch.backends.cudnn.flags(enabled=True).__enter__
    return state.refuses(tf32.CUDNN) == raises(RuntimeError, entering)


def tf32_histories():
    if not access.exists(SWITCHES["fp32_precision"]):
        return  # With one way to set TF32, torch refuses nothing.
    rng = random.Random(0)
    switches = [s for s in SWITCHES.values() if s.cell] + [*tf32.LEGACY] * 2
    for _ in range(150):
        writes = [(s, rng.choice(s.choices)) for s in rng.choices(switches, k=5)]
        if not in_child(tf32_history, writes):
            yield [(switch.name, value) for switch, value in writes]


def snapshot():
    return (
        [find(path) for path in BY_ATTRIBUTE if "tf32" not in path],
        (torch._C._get_nnpack_enabled(), torch.backends.cuda.flash_sdp_enabled()),
        (torch.is_grad_enabled(), torch.is_anomaly_enabled(), torch.is_autocast_enabled("cpu")),
    )


def behaves_as_listed(path):
    name = path.rpartition(".")[2]
    arguments = {
        "autocast": () if "cpu" in path else ("cpu",),
        "flags": ("tf32",) if path == "torch.backends.flags" else ("miopen" in path,),
        "sdp_kernel": (False,),
        "sdpa_kernel": (SDPBackend.MATH,),
        "set_detect_anomaly": (True,),
        "set_grad_enabled": (False,),
    }.get(name, ())
    torch.set_grad_enabled(name != "enable_grad")
    before, context = snapshot(), find(path)(*arguments)
    if snapshot() != before:
        return path in contexts.ACTING_WHEN_CALLED
    context.__enter__()
    if name == "fork_rng":
        torch.manual_seed(1)
        del context
        return torch.initial_seed() != 1
    acted = snapshot() != before
    del context
    undone = snapshot() == before
    return (
        acted and path in contexts.INERT_UNTIL_ENTERED and undone == (path in contexts.SELF_UNDOING)
    )


def context_behaviour():
    for path in contexts.CONTEXTS:
        # These act on a GPU, a profiler or an optional package, where nothing shows here.
        unseen = path.startswith("torch.cuda.") or "record_function" in path or "einsum" in path
        if is_newer(path):
            continue
        if path.startswith("torch.") and not callable(find(path)):
            yield f"{path} is missing"
        elif path.startswith("torch.") and not unseen and not in_child(behaves_as_listed, path):
            yield path


def build(name, **options):
    """An instance of a class of torch.nn, with the smallest arguments that it takes."""
    parameters = inspect.signature(getattr(nn, name)).parameters.values()
    needed = [p for p in parameters if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    arguments = {
        "AdaptiveLogSoftmaxWithLoss": (8, 8, [2]),
        "Transformer": (8, 2, 1, 1, 8),
        "TransformerDecoder": (nn.TransformerDecoderLayer(2, 2, 2), 1),
        "TransformerEncoder": (nn.TransformerEncoderLayer(2, 2, 2), 1),
        **dict.fromkeys(("GRU", "LSTM", "RNN"), (2, 2)),
    }.get(name, [2] * len(needed))
    return getattr(nn, name)(*arguments, **options)


def has_state(name, **options):
    return bool(build(name, **options).state_dict())


def layers():
    yield from (name for name in stateful.LAYERS if not has_state(name))
    for name in stateful.WEIGHTED_LOSSES:
        if has_state(name) or not has_state(name, weight=torch.ones(2)):
            yield name
    for name, options in stateful.NORMS.items():
        parameters = inspect.signature(getattr(nn, name)).parameters
        for option in options:
            real = ([*parameters].index(option.name), parameters[option.name].default)
            if real != (option.position, option.default):
                yield f"{name}: {option.name}"
        for values in itertools.product((False, True), repeat=len(options)):
            given = {option.name: value for option, value in zip(options, values, strict=True)}
            if has_state(name, **given) != any(values):
                yield f"{name}: {given}"
    yield from (path for path in stateful.MAKERS if not callable(find(path)))
    for method in stateful.SAME_KIND_METHODS:
        if not any(hasattr(kind, method) for kind in (torch.Tensor, nn.Module, torch.Generator)):
            yield method


def loader_positions():
    for path, position in loaders.GENERATOR_POSITIONS.items():
        if [*inspect.signature(find(path)).parameters].index("generator") != position:
            yield path
    if [*inspect.signature(torch.utils.data.DataLoader).parameters].index(
        "shuffle"
    ) != loaders.SHUFFLE_POSITION:
        yield "shuffle"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    groups = (tf32_histories, context_behaviour, holder_names, layers, loader_positions)
    print(json.dumps({group.__name__: list(group()) for group in groups}))
