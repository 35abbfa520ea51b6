"""The private home of torch-stubs, which torchguard_stubs.pth puts on the path of mypy alone.

In site-packages itself, a partial stub package makes pyright lose torch's own .pyi files.
"""

import sys


def add_to_path() -> None:
    # Python reads a virtual environment's .pth files twice.
    sys.path += [folder for folder in __path__ if folder not in sys.path]
