"""Computes GitHub code scanning's hash of a source line, for SARIF's ``partialFingerprints``."""

import re
from collections import Counter
from functools import reduce

_WINDOW = 2 * 100
"""A hundred UTF-16 units from the start of the line, in bytes. Blanks do not count."""


class LineHashes:
    def __init__(self, content: bytes) -> None:
        text = re.sub(r"[ \t]", "", re.sub(r"\r\n?", "\n", content.decode(errors="replace")))
        units = f"{text}\uffff".encode("utf-16-be") + bytes(_WINDOW)
        seen: Counter[bytes] = Counter()
        self._windows: dict[int, tuple[bytes, int]] = {}
        start = 0
        for number, line in enumerate(text.split("\n"), 1):
            window = units[start : start + _WINDOW]
            seen[window] += 1
            self._windows[number] = window, seen[window]
            start += len(f"{line}\n".encode("utf-16-be"))

    def of(self, line: int) -> str | None:
        if line not in self._windows:
            return None
        window, repeat = self._windows[line]
        units = (int.from_bytes(window[at : at + 2]) for at in range(0, _WINDOW, 2))
        return f"{reduce(lambda total, unit: total * 37 + unit, units) % 2**64:x}:{repeat}"
