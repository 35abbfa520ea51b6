"""The encodings in which people save UTF-8 files."""

import codecs


def saved_encoding(start: bytes) -> str:
    """The codec for a file that begins with `start`.

    Windows editors add a byte-order mark, and PowerShell writes UTF-16.
    """
    return "utf-16" if start.startswith((codecs.BOM_LE, codecs.BOM_BE)) else "utf-8-sig"
