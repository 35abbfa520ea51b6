"""What `torchguard check` finds in pinned releases of other projects, by verdict.

    python benchmarks/real_code.py [FOLDER]

The releases are downloaded with pip and unpacked into FOLDER (default: a temporary one), unless it
holds them already. None is installed or run. The verdicts, in real_code_labels.tsv, are
model-labelled. The exit status is 1 if a finding has no label, or a labelled one is gone.
"""

import csv
import json
import subprocess
import sys
import tempfile
import zipfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

CORPUS = {
    "hydra-core": "hydra-core==1.0.7",
    "pytorch-lightning": "pytorch-lightning==2.6.6",
    "timm": "timm==1.0.32",
    # The smallest wheel of that release; only its Python files are read.
    "torch-1.13.1": "torch==1.13.1 --python-version 3.10 --platform macosx_11_0_arm64",
    "torchrec": "torchrec==1.2.0 --python-version 3.11",
    "transformers": "transformers==5.27.1",
}
HELD_OUT = {
    "accelerate": "accelerate==1.16.0",
    "pytorch-ignite": "pytorch-ignite==0.5.5",
    "speechbrain": "speechbrain==1.1.2",
    "stable-baselines3": "stable-baselines3==2.9.2",
    "torchmetrics": "torchmetrics==1.9.0",
}
LABELS = Path(__file__).with_name("real_code_labels.tsv")
VERDICTS = ("bug", "deliberate", "wrong")


class Place(NamedTuple):
    package: str
    path: str
    line: int
    rule: str


def fetch(requirement: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps", "--only-binary=:all:"]
        if subprocess.run([*pip, "-d", scratch, *requirement.split()], check=False).returncode:
            raise SystemExit(f"pip could not download {requirement}")
        unpacked = Path(scratch, "unpacked")
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(unpacked, [name for name in wheel.namelist() if name.endswith(".py")])
        unpacked.rename(target)


def check(package: str, folder: Path) -> tuple[int, list[Place]]:
    """How many files were checked, and the findings."""
    command = [sys.executable, "-P", "-m", "torchguard", "check", "--no-cache", "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        raise SystemExit(f"torchguard check failed in {folder}:\n{done.stderr}")
    result = json.loads(done.stdout)
    found = [Place(package, f["path"], f["line"], f["rule"]) for f in result["findings"]]
    return result["files"], found


def read_labels(*passes: str) -> dict[Place, str]:
    """The verdict on each finding of those passes."""
    with LABELS.open(encoding="utf-8", newline="") as file:
        return {
            Place(row["package"], row["path"], int(row["line"]), row["rule"]): row["verdict"]
            for row in csv.DictReader(file, delimiter="\t")
            if row["pass"] in passes
        }


def print_table(title: str, verdicts: dict[Place, str]) -> None:
    print(f"\n{title}\n\n| rule | findings | bugs | deliberate | wrong |\n{'| --- ' * 5}|")
    for rule in (*sorted({place.rule for place in verdicts}), "all"):
        counts = Counter(v for place, v in verdicts.items() if rule in (place.rule, "all"))
        name = rule if rule == "all" else f"`{rule}`"
        print(f"| {name} | {counts.total()} | {' | '.join(str(counts[v]) for v in VERDICTS)} |")


def measure(folder: Path) -> int:
    files, found = 0, []
    for package, requirement in (CORPUS | HELD_OUT).items():
        if not (folder / package).is_dir():
            fetch(requirement, folder / package)
        count, places = check(package, folder / package)
        files += count
        found += places
    first, labels = read_labels("first", "both"), read_labels("both", "later")
    held_out = {place: verdict for place, verdict in first.items() if place.package in HELD_OUT}
    print_table("First pass, held-out releases (from the labels)", held_out)
    print_table("First pass, all releases (from the labels)", first)
    known = first | labels
    print_table(f"This run: {files:,} files", {p: known.get(p, "unlabelled") for p in found})
    changes = {"new or unlabelled": {*found} - {*labels}, "no longer found": {*labels} - {*found}}
    for what, changed in changes.items():
        for package, path, line, rule in sorted(changed):
            print(f"{what}: {package} {path}:{line} {rule}")
    return int(any(changes.values()))


def main() -> int:
    if len(sys.argv) > 2 or any(argument.startswith("-") for argument in sys.argv[1:]):
        raise SystemExit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(sys.argv[1] if sys.argv[1:] else scratch).resolve()
        if folder.is_relative_to(Path(__file__).resolve().parents[1]):
            raise SystemExit(f"{folder} is inside the repository: give a folder outside it")
        folder.mkdir(parents=True, exist_ok=True)
        return measure(folder)


if __name__ == "__main__":
    sys.exit(main())
