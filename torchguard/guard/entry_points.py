"""Which module is the program, and which is only the tool that launched it."""

import os
import sys


def program_folder() -> str | None:
    path = getattr(sys.modules.get("__main__"), "__file__", None)
    return os.path.dirname(os.path.abspath(path)) if path else None
