"""The entry point of `torchguard check`. It imports mypy only if a file has changed."""

import os
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from itertools import count

from torchguard.check.cache import Cache, digest_of
from torchguard.check.discovery import Listing, find_workspace
from torchguard.check.module_names import ModuleLayout
from torchguard.check.unmatched_owners import unmatched_owners
from torchguard.check.workspace import CheckOutcome, Workspace
from torchguard.model.config import Config
from torchguard.model.errors import ToolError
from torchguard.model.findings import Finding, Place, display_path


@dataclass(frozen=True)
class Request:
    paths: tuple[str, ...]
    strict: bool = False
    select: frozenset[str] | None = None
    """Replaces each file's `select`."""
    ignore: frozenset[str] = frozenset()
    """Adds to each file's `ignore`."""
    use_cache: bool = True

    def adjust(self, config: Config) -> Config:
        select, ignore = config.select, config.ignore
        if self.select is not None:
            # Asking for a rule by name outweighs the file's wish to ignore it.
            select, ignore = self.select, frozenset()
        strict = config.strict or self.strict
        return replace(config, strict=strict, select=select, ignore=ignore | self.ignore)


@dataclass(frozen=True)
class CheckResult:
    findings: tuple[Finding, ...]
    problems: tuple[Place, ...]
    """What could not be read, decoded or parsed, with the cause. The line is 0 if there is none."""
    checked: tuple[str, ...]
    """The files that were checked, which those among `problems` were not."""
    warnings: tuple[str, ...] = ()
    """About the settings. They do not change the status."""


def check(request: Request, progress: Callable[[int, int], None] | None = None) -> CheckResult:
    """Raises ToolError for a missing path or bad settings."""
    outcome, jobs = CheckOutcome(), []
    for root, paths in _by_workspace(request.paths or (".",)).items():
        listing = Listing(root, paths)
        workspace = Workspace(root, listing.files, request.adjust)
        for folder, cause in sorted(listing.unreadable.items()):
            if not workspace.config(folder).excludes(os.path.join(folder, "")):
                outcome.problems.append(Place(folder, 0, cause))
        jobs.append((workspace, [p for p in listing.asked if not workspace.config(p).excludes(p)]))
    total, done = sum(len(paths) for _, paths in jobs), count(1)

    def advance() -> None:
        if progress:
            progress(next(done), total)

    for workspace, paths in jobs:
        store = Cache(workspace.root, enabled=request.use_cache and bool(paths))
        outcome.add(_check_workspace(workspace, paths, store, advance))
    checked = {path for _, paths in jobs for path in paths} - {p.path for p in outcome.problems}
    return CheckResult(
        tuple(sorted(dict.fromkeys(outcome.findings), key=lambda f: (f.path, f.cell or 0, f.line))),
        tuple(sorted(dict.fromkeys(outcome.problems), key=lambda place: place.path)),
        tuple(sorted(checked)),
        tuple(warning for job in jobs for warning in unmatched_owners(*job)),
    )


def _by_workspace(paths: tuple[str, ...]) -> dict[str, list[str]]:
    groups, workspace_of = defaultdict(list), cache(find_workspace)
    for path in map(os.path.abspath, paths):
        if not os.path.lexists(path):
            raise ToolError(f"{display_path(path)}: no such file or folder")
        groups[workspace_of(path if os.path.isdir(path) else os.path.dirname(path))].append(path)
    return groups


def _check_workspace(
    workspace: Workspace, paths: list[str], store: Cache, advance: Callable[[], None]
) -> CheckOutcome:
    layout = ModuleLayout(workspace.root, workspace.files)
    one_per_folder = {os.path.dirname(path): path for path in sorted(workspace.files)}
    settings = [
        (layout.project_of(folder), workspace.config(path).cache_key())
        for folder, path in one_per_folder.items()
    ]
    key = digest_of(paths, sorted(workspace.files), settings)
    last = store.load("last-run")
    if last.get("key") == key and all(workspace.digest(p) == d for p, d in last["read"].items()):
        for _ in paths:
            advance()
        return CheckOutcome.from_json(last["outcome"])

    from torchguard.check.engine import check_files

    outcome = check_files(workspace, layout, paths, store, advance)
    store.save("last-run", {"key": key, "read": workspace.digests, "outcome": outcome})
    return outcome
