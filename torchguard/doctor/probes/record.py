"""Doctor's self-tests: the guard logs its findings, and installed every hook without error."""

import torch

from .expectations import Probes, events, expect, expect_block, findings


def probes() -> Probes:
    yield "a blocked write is on record, with its line", _finding
    yield "the guard found every name that it hooks, and had no fault", _no_notice


def _finding() -> None:
    expect_block("unscoped-flag", lambda: torch.set_default_dtype(torch.float16))
    ours = [event for event in findings("unscoped-flag") if event["path"] == __file__]
    expect(ours, "it is not in the record")
    expect(ours[0]["blocked"] and "float16" in ours[0]["source"], "the record has it wrong")


def _no_notice() -> None:
    messages = sorted({event["message"] for event in events("notice")})
    expect(not messages, "; ".join(messages))
    expect(events("guarding"), "the record does not say that the hooks were installed")
