"""Doctor's self-test: a write after ``disable_global_flags()`` is traced to that call."""

import torch

from .expectations import ProbeFailure, Probes, expect, expect_finding


def probes() -> Probes:
    yield "a write to a frozen flag is traced to the freeze", _frozen


def _frozen() -> None:
    torch.backends.disable_global_flags()  # type: ignore[no-untyped-call]
    expect_finding("frozen-flag", _write)


def _write() -> None:
    try:
        torch.backends.cudnn.benchmark = True
    except RuntimeError as error:
        notes = "".join(getattr(error, "__notes__", ()))
        expect("freezes.py:" in notes, "torch's error does not say who froze the flags")
    else:
        raise ProbeFailure("torch accepted the write")
