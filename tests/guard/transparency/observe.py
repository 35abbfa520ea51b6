"""Runs the scenarios of some modules here, and saves all that each lets a program observe.

    python observe.py {never,first,last} MODULE ...

The first argument says when the guard starts: not at all, before torch is imported, or after
torch, dynamo and the scenarios are, and dynamo has built its tables of torch's functions.
"""

import hashlib
import importlib
import json
import random
import sys
import warnings
from pathlib import Path

# With it, the dynamo of torch 2.5 imports torch's test tools, which freeze the flags.
sys.modules["expecttest"] = None

START, *MODULES = sys.argv[1:]
if START == "first":
    import torchguard.enforce

import torch  # noqa: E402


def plain(value):
    """`value` as JSON, with tensors reduced to a digest of their bits."""
    if isinstance(value, torch.Tensor):
        bits = value.detach().contiguous().reshape(-1).view(torch.uint8).tolist()
        return f"{value.dtype}{list(value.shape)} {hashlib.sha256(bytes(bits)).hexdigest()[:16]}"
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return repr(value)


def switches():
    from torchguard.model.pytorch.catalogue import SWITCHES
    from torchguard.torch_state import access

    return {name: access.read(switch) for name, switch in SWITCHES.items()}


def observe(scenario):
    before = switches()
    with torchguard.seeded(0), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            seen = {"result": scenario()}
        except Exception as error:
            seen = {"error": f"{type(error).__name__}: {error}"}
        seen["streams"] = [torch.get_rng_state(), random.random()]
    seen["warnings"] = [(w.category.__name__, w.filename, w.lineno) for w in caught]
    seen["left changed"] = {k: v for k, v in switches().items() if v != before[k]}
    return plain(seen)


if __name__ == "__main__":
    import torchguard

    torch.set_num_threads(1)
    modules = [importlib.import_module(name) for name in MODULES]
    torch.compile(lambda x: x.sin(), backend="eager")(torch.ones(1))
    if START == "last":
        import torchguard.enforce
    scenarios = {name: run for module in modules for name, run in module.SCENARIOS.items()}
    observations = {name: observe(run) for name, run in scenarios.items()}
    assert ("torchguard.guard" in sys.modules) == (START != "never")
    Path("observations.json").write_text(json.dumps(observations))
