"""`torchguard.state`: a JSON-ready snapshot of versions, devices, seeds and changed settings."""

import sys
from collections.abc import Iterator

import torch

from torchguard.model import record
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.version import __version__
from torchguard.torch_state import access, variables
from torchguard.torch_state.generators import cuda_has_started
from torchguard.torch_state.private.dynamo import untraced
from torchguard.torch_state.private.kernels import kernel_choices
from torchguard.torch_state.provenance import PROVENANCE
from torchguard.torch_state.variable_names import variable_behind


@untraced
def state() -> record.State:
    """Versions, devices, threads, environment, seeds, and each changed switch with who set it.

    It is plain data, ready for `json.dump`. Reading it changes nothing and does not start CUDA.
    """
    environment = variables.in_effect()
    return {
        "versions": dict(_versions()),
        "devices": list(_devices()),
        "threads": {
            "intra_op": torch.get_num_threads(),
            "inter_op": torch.get_num_interop_threads(),
        },
        "environment": environment,
        "kernels": dict(kernel_choices(cuda_has_started())),
        "initial_seed": torch.initial_seed(),
        "seeds": [
            {"devices": devices, "seed": seed, "right": right, "path": at.path, "line": at.line}
            for (devices, (right, at)), seed in list(PROVENANCE.seedings.items())
        ],
        "switches": dict(_switches(environment)),
    }


def _versions() -> Iterator[tuple[str, str]]:
    yield "python", sys.version.split()[0]
    yield "torch", str(torch.__version__)
    yield "torchguard", __version__
    if version := getattr(sys.modules.get("numpy"), "__version__", None):
        yield "numpy", str(version)
    for name in ("cuda", "hip"):
        if version := getattr(torch.version, name, None):
            yield name, str(version)
    # Asking for cuDNN's version looks at the devices.
    if cuda_has_started() and (cudnn := _cudnn_version()):
        yield "cudnn", str(cudnn)


def _cudnn_version() -> object:
    try:
        return torch.backends.cudnn.version()  # type: ignore[no-untyped-call]
    except RuntimeError:  # The library is not one that torch was built for, or not for this GPU.
        return "incompatible"


def _devices() -> Iterator[str]:
    yield f"cpu ({torch.backends.cpu.get_cpu_capability()})"
    for index in range(torch.cuda.device_count() if cuda_has_started() else 0):
        yield f"cuda:{index} ({torch.cuda.get_device_name(index)})"


def _switches(environment: dict[str, str]) -> Iterator[tuple[str, record.SwitchState]]:
    for switch in filter(access.exists, SWITCHES.values()):
        value = access.read(switch)
        setter = PROVENANCE.setter(switch, value)
        was_chosen = setter and setter.right != "scope" and not access.is_inert(switch)
        if switch.is_unusual(value) or was_chosen:
            right, at = PROVENANCE.origin(switch, value)
            entry: record.SwitchState = {
                "value": list(value) if isinstance(value, tuple) else value,
                "default": switch.default,
                "right": right,
                "path": at.path,
                "line": at.line,
            }
            if right == "environment" and (name := variable_behind(switch, value, environment)):
                entry["variable"] = name
            yield switch.name, entry
