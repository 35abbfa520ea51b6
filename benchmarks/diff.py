"""How the time and memory of `torchguard diff` grow with the steps.

A real run's trace is lengthened, and the two copies part at the last step.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
import torch
net = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for _ in range(2):
    net(torch.randn(8, 4)).sum().backward()
    optimizer.step()
"""
TORCHGUARD = [sys.executable, "-m", "torchguard"]


def lengthen(real: Path, folder: Path, steps: int) -> Path:
    header, *events, end = map(json.loads, real.read_text().splitlines())
    *start, step = (event for event in events if event["event"] not in ("rest", "last"))
    folder.mkdir()
    with open(folder / real.name, "w") as file:
        for event in (header | {"host": folder.name}, *start):
            print(json.dumps(event), file=file)
        for number in range(2, steps + 1):
            loss = step["loss"] | {"digest": folder.name if number == steps else str(number)}
            print(json.dumps(step | {"number": number, "loss": loss}), file=file)
        print(json.dumps(end), file=file)
    return folder


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = [*TORCHGUARD, "run", "--trace", "--", sys.executable, "-c", PROGRAM]
        env = os.environ | {"TORCHGUARD_DIR": scratch}
        subprocess.run(run, env=env, check=True, capture_output=True)
        [real], output = Path(scratch).glob("*/*.trace"), Path(scratch, "result.json")
        for steps in (1_000, 10_000, 100_000):
            runs = [lengthen(real, Path(scratch, f"{side}{steps}"), steps) for side in "ab"]
            command = [*TORCHGUARD, "diff", *runs, "--format", "json", "--output", output]
            _, _, usage = os.wait4(subprocess.Popen(list(map(str, command))).pid, 0)
            assert json.loads(output.read_text())["first_difference"]["step"] == steps
            print(
                f"{steps:,} steps: {usage.ru_utime + usage.ru_stime:.2f} s of processor time,"
                f" {usage.ru_maxrss / 1024:.0f} MB"
            )


if __name__ == "__main__":
    main()
