"""What torchguard adds to the start of a program."""

import statistics
import subprocess
import sys
import tempfile

ROUNDS = 15


def seconds(before: str, timed: str) -> float:
    """Time the statement `timed` in a new interpreter."""
    program = f"from time import time as now; {before}; t = now(); {timed}; print(now() - t)"
    with tempfile.TemporaryDirectory() as folder:
        return float(subprocess.check_output([sys.executable, "-c", program], cwd=folder))


def median(before: str, timed: str) -> float:
    return statistics.median(seconds(before, timed) for _ in range(ROUNDS))


def main() -> None:
    print(f"import torchguard: {median('pass', 'import torchguard') * 1000:.1f} ms")
    # Timed apart from torch, whose own import varies by more than the guard costs.
    torch, guard = (
        median("pass", "import torch"),
        median("import torch", "import torchguard.enforce"),
    )
    print(f"import torch: {torch * 1000:.0f} ms")
    print(f"the guard on top: {guard * 1000:.0f} ms, {guard / torch:.1%}")


if __name__ == "__main__":
    main()
