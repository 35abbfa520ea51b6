"""Escapes control characters in users' text, so that it is safe to print to a terminal."""

import re

# Control characters, line and direction controls, and the stand-ins for a name's non-UTF-8 bytes.
_ACTIVE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """`text` on one line, with what a terminal would obey written as Python escapes."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)
