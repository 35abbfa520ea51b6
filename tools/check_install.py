"""Installs both distributions in each way that users do, has them work, and uninstalls them.

Every way gets a new environment outside the checkout, which borrows this one's torch. The git URL
gives the last commit; the other ways give the working tree.
"""

import argparse
import sys
import tarfile
import tempfile
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from tools import install_jobs
from tools.environments import ROOT, Environment, Failure, run

WAYS = ("wheel", "sdist", "git", "editable")
PROJECTS = {"torchguard_state": ROOT, "torchguard_stubs": ROOT / "stubs"}


def build(folder: Path) -> None:
    for name, project in PROJECTS.items():
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, project)
        with tarfile.open(next(folder.glob(f"{name}-*.tar.gz"))) as sdist:
            packed = {member.partition("/")[2] for member in sdist.getnames()}
        known = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=project)
        if junk := packed - {*known.splitlines(), "PKG-INFO", ".gitignore"}:
            raise Failure(f"The sdist of {name} holds files that git ignores: {sorted(junk)}")


def pip_arguments(way: str, name: str, built: Path) -> list[str | Path]:
    project = PROJECTS[name]
    if way == "editable":
        return ["--editable", project]
    if way == "git":
        part = "" if project == ROOT else f"#subdirectory={project.name}"
        return [f"git+{ROOT.as_uri()}{part}"]
    return [next(built.glob(f"{name}-*{'.whl' if way == 'wheel' else '.tar.gz'}"))]


def link_torch(folder: Path) -> None:
    """Fill `folder` with links to torch, numpy and what they require, and to nothing else."""
    folder.mkdir(parents=True)
    pending, seen = [Requirement("torch"), Requirement("numpy")], set()
    while pending:
        if (wanted := pending.pop()) in seen:
            continue
        seen.add(wanted)
        found = metadata.distribution(wanted.name)
        for entry in {file.parts[0] for file in found.files or ()} - {"..", "__pycache__"}:
            if not (folder / entry).exists():
                (folder / entry).symlink_to(str(found.locate_file(entry)))
        for need in map(Requirement, found.requires or ()):
            extras = ({"extra": extra} for extra in ("", *wanted.extras))
            if need.marker is None or any(map(need.marker.evaluate, extras)):
                pending.append(need)


def unowned(home: Path, site: Path) -> set[Path]:
    """What lies in the environment and belongs to no installed distribution."""
    owned = set()
    for distribution in metadata.distributions(path=[str(site)]):
        for file in distribution.files or ():
            path = Path(str(file.locate())).resolve()
            owned |= {path, *path.parents}
    # pytest keeps bytecode of its own beside each plugin, and pip knows nothing of it.
    for cached in site.rglob("__pycache__/*-pytest-*.pyc"):
        owned |= {cached, *cached.parents}
    return set(home.rglob("*")) - owned


def try_way(way: str, scratch: Path) -> None:
    environment = Environment(scratch / way / "venv")
    venv.create(environment.home, symlinks=True, with_pip=True)
    site = Path(environment.evaluate("sysconfig", "sysconfig.get_path('purelib')"))
    loan = site / "borrowed.pth"
    at_first = unowned(environment.home, site) | {loan}
    user = install_jobs.User(environment, scratch / way / "project", scratch / "mypy-cache")

    environment.pip("install", *pip_arguments(way, "torchguard_state", scratch / "dist"))
    install_jobs.without_torch(user)

    environment.pip("install", "pytest")
    loan.write_text(f"{scratch / 'site-packages'}\n", encoding="utf-8")
    environment.pip("install", *pip_arguments(way, "torchguard_stubs", scratch / "dist"))
    install_jobs.with_torch(user)

    environment.pip("uninstall", "--yes", *PROJECTS)
    if left := unowned(environment.home, site) - at_first:
        raise Failure("Uninstalling left behind:\n" + "\n".join(map(str, sorted(left))))
    install_jobs.after_uninstalling(user)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.check_install", description=__doc__)
    parser.add_argument("--way", action="append", choices=WAYS, help="only this way to install")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="check-install-") as folder:
        scratch = Path(folder).resolve()
        try:
            build(scratch / "dist")
            link_torch(scratch / "site-packages")
            for way in options.way or WAYS:
                try_way(way, scratch)
                print(f"{way}: installed, did every job, and uninstalled", flush=True)
        except Failure as failure:
            print(failure, file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
