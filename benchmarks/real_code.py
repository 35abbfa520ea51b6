"""What `torchguard check` finds in pinned commits of other projects, by verdict.

    python benchmarks/real_code.py [FOLDER]

The repositories are fetched with git into FOLDER (default: a temporary one), unless it holds them
already. None is installed or run. The verdicts, in real_code_labels.tsv, are model-labelled. The
exit status is 1 if a finding has no label, or a labelled one is gone.
"""

import csv
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

REPOSITORIES = {
    "NVlabs/edm": "008a4e5316c8e3bfe61a62f874bddba254295afb",
    "facebookresearch/dinov2": "b8931f7bf91576930313be2c6d6af376033b35f0",
    "jaywalnut310/vits": "2e561ba58618d021b5b8323d3765880f7e0ecfdb",
    "kornia/kornia": "b4f5a78a13891c7ac4c1cd9695941380273e981d",
    "pytorch/captum": "faac08773131888714b15709b28494ebeea7f6eb",
    "thu-ml/tianshou": "f2402056b03acafeedf2518a5088db55add004ab",
    "mlfoundations/open_clip": "89fb801f1e6087880e951fc8354b8a2077b79c6d",
    "lllyasviel/Fooocus": "59f183ab9b8e4a4bbf0fb8bc43886e19e8dfdfae",
    "RVC-Boss/GPT-SoVITS": "48b1a0169a28582a8984402f82cf438d3bfa6aca",
    "ACEsuit/mace": "667eee4e58d23a38ff5a75122109ec2025809649",
}
LABELS = Path(__file__).with_name("real_code_labels.tsv")
VERDICTS = ("bug", "deliberate", "wrong")


class Place(NamedTuple):
    package: str
    path: str
    line: int
    rule: str


def fetch(repository: str, commit: str, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
        clone, url = Path(scratch, "clone"), f"https://github.com/{repository}"
        clone.mkdir()
        for step in ("init -q", f"fetch -q --depth 1 {url} {commit}", "checkout -q FETCH_HEAD"):
            if subprocess.run(["git", *step.split()], cwd=clone, check=False).returncode:
                raise SystemExit(f"git could not fetch {repository} at {commit}")
        clone.rename(target)


def check(package: str, folder: Path) -> tuple[int, list[Place]]:
    """How many files were checked, and the findings."""
    command = [sys.executable, "-P", "-m", "torchguard", "check", "--no-cache", "--format", "json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, encoding="utf-8", check=False)
    if done.returncode not in (0, 1) or not done.stdout:
        raise SystemExit(f"torchguard check failed in {folder}:\n{done.stderr}")
    result = json.loads(done.stdout)
    found = [Place(package, f["path"], f["line"], f["rule"]) for f in result["findings"]]
    return result["files"], found


def read_labels() -> dict[Place, str]:
    with LABELS.open(encoding="utf-8", newline="") as file:
        return {
            Place(row["package"], row["path"], int(row["line"]), row["rule"]): row["verdict"]
            for row in csv.DictReader(file, delimiter="\t")
        }


def print_table(title: str, verdicts: dict[Place, str]) -> None:
    print(f"\n{title}\n\n| rule | findings | bugs | deliberate | wrong |\n{'| --- ' * 5}|")
    for rule in (*sorted({place.rule for place in verdicts}), "all"):
        counts = Counter(v for place, v in verdicts.items() if rule in (place.rule, "all"))
        name = rule if rule == "all" else f"`{rule}`"
        print(f"| {name} | {counts.total()} | {' | '.join(str(counts[v]) for v in VERDICTS)} |")


def measure(folder: Path) -> int:
    files, found = 0, []
    for repository, commit in REPOSITORIES.items():
        package = repository.partition("/")[2]
        if not (folder / package).is_dir():
            fetch(repository, commit, folder / package)
        count, places = check(package, folder / package)
        files += count
        found += places
    labels = read_labels()
    print_table(f"{files:,} files", {p: labels.get(p, "unlabelled") for p in found})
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
