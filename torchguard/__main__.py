"""``python -m torchguard``."""

import sys

from torchguard.cli import main

if __name__ == "__main__":
    sys.exit(main())
