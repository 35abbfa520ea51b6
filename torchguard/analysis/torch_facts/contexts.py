"""The names of torch's context managers, grouped by what they do if not entered by ``with``."""

from torchguard.model.pytorch import names as known
from torchguard.model.pytorch.catalogue import BACKEND_FLAGS, B


def _spellings(names: str, *modules: str) -> set[str]:
    return {
        f"torch.{module}.{name}".replace("..", ".") for module in modules for name in names.split()
    }


_GRAD_HOMES = ("", "autograd", "autograd.grad_mode")
_ANOMALY_HOMES = ("autograd", "autograd.anomaly_mode")

SELF_UNDOING = frozenset(
    {
        *(f"{backend}.flags" for backend in BACKEND_FLAGS),
        *_spellings("inference_mode", *_GRAD_HOMES),
        f"{B}.cuda.sdp_kernel",
        "torch.nn.attention.sdpa_kernel",
        "torch.random.fork_rng",
    }
)
"""Entered as a temporary, these are collected at once, and that ends them."""

GRADIENTS_OFF = _spellings("no_grad inference_mode", *_GRAD_HOMES)
GRAD_MODE_SCOPES = GRADIENTS_OFF | _spellings("enable_grad", *_GRAD_HOMES)
AUTOCASTS = {
    *_spellings("autocast", "", "amp", "amp.autocast_mode", "cpu.amp", "cuda.amp"),
    *_spellings("autocast", "cpu.amp.autocast_mode", "cuda.amp.autocast_mode"),
}

INERT_UNTIL_ENTERED = SELF_UNDOING | {
    *GRAD_MODE_SCOPES,
    *AUTOCASTS,
    *_spellings("detect_anomaly", *_ANOMALY_HOMES),
    *_spellings("record_function", "profiler", "autograd.profiler"),
    *_spellings("device stream", "cuda"),
    *(f"torchguard.{name}" for name in ("flags", "seeded", "allow")),
}

ACTING_WHEN_CALLED = known.GRAD_MODE_SETTERS | _spellings("set_detect_anomaly", *_ANOMALY_HOMES)

CONTEXTS = INERT_UNTIL_ENTERED | ACTING_WHEN_CALLED
