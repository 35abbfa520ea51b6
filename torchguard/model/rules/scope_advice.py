"""Words the suggestion to restore a setting, with ``finally`` or ``torchguard.flags``."""

from collections.abc import Mapping

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch
from torchguard.model.rules.as_written import TorchOnly


def keywords(values: Mapping[Switch, str]) -> str:
    return ", ".join(f"{switch.name}={value}" for switch, value in values.items())


def ways_to_scope(values: Mapping[Switch, str]) -> str:
    """Plain torch comes first, since a library will not depend on torchguard for this."""
    (switch, value), *others = values.items()
    ours = f'"with torchguard.flags({keywords(values)}):"'
    if switch.name == "detect_anomaly":
        plain = f'Use "with {switch.spelling}({value}):"'
        return plain if isinstance(value, TorchOnly) else f"{plain} or {ours}"
    if others or not (steps := _save_and_restore(switch)):
        return f"Use {ours}"
    return f'Save "old = {steps[0]}" first, and run "{steps[1]}" in a finally block. Or use {ours}'


def _save_and_restore(switch: Switch) -> tuple[str, str] | None:
    """None where torch's public names cannot put back all that a write changes."""
    if switch.name == "deterministic_algorithms":
        return (
            "torch.are_deterministic_algorithms_enabled(),"
            " torch.is_deterministic_algorithms_warn_only_enabled()",
            f"{switch.spelling}(old[0], warn_only=old[1])",
        )
    if switch.name == "cuda_matmul_allow_tf32":  # Its True does not tell "medium" from "high".
        switch = SWITCHES["float32_matmul_precision"]
    if switch.name == "mkldnn_allow_tf32":  # Most builds read it as None, and refuse that back.
        return None
    is_pair = any(isinstance(choice, tuple) for choice in switch.choices)
    if is_pair or switch.cell or switch.kind == "device" or "._" in (switch.getter or ""):
        return None
    if switch.attribute:
        return switch.attribute, f"{switch.attribute} = old"
    return f"{switch.getter}()", f"{switch.spelling}(old)"
