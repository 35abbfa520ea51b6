"""Registers a mypy error code for each static rule."""

from mypy.errorcodes import ErrorCode

from torchguard.model.rules.registry import RULES

BY_RULE = {id_: ErrorCode(id_, r.summary, "torchguard") for id_, r in RULES.items() if r.static}
UNCHECKED = ErrorCode("torchguard", "A file that torchguard could not check", "torchguard")
