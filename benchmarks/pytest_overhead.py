"""What `pytest --torchguard` adds to each of 5,000 trivial tests, with torch imported."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

FILES, TESTS_PER_FILE, ROUNDS = 50, 100, 3


def seconds(folder: str, *options: str) -> float:
    """Processor time of the whole run, so the plugin's start and the collection count too."""
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:randomly", *options]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    tests = "".join(f"def test_{number}(): pass\n" for number in range(TESTS_PER_FILE))
    with tempfile.TemporaryDirectory() as folder:
        for number in range(FILES):
            Path(folder, f"test_{number}.py").write_text(f"import torch\n{tests}")
        rounds = [(seconds(folder), seconds(folder, "--torchguard")) for _ in range(ROUNDS)]
    plain, guarded = map(min, zip(*rounds, strict=True))
    count = FILES * TESTS_PER_FILE
    print(f"{count:,} tests: {plain:.2f} s without the plugin, {guarded:.2f} s with it")
    print(f"added per test: {(guarded - plain) / count * 1000:.2f} ms")


if __name__ == "__main__":
    main()
