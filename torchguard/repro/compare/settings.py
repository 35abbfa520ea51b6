"""How the settings and environments of two runs differ."""

import shlex
from collections.abc import Iterator

from torchguard.model.findings import Place
from torchguard.records.timeline import EndState, HeldValue
from torchguard.repro.compare.pairing import arguments
from torchguard.repro.compare.result import ComparedRun, Difference
from torchguard.repro.compare.steps import ProcessPair, Row


def differences(a: ComparedRun, b: ComparedRun, pairs: list[ProcessPair]) -> tuple[Difference, ...]:
    """Each thing once, as the first of `pairs` that differs in it has it."""
    found = [Difference("command", shlex.join(a.command), shlex.join(b.command))]
    has_commands = bool(a.command and b.command)
    found = found if has_commands else []
    for pair in pairs:
        x, y = pair.a, pair.b
        if not has_commands or a.command == b.command:
            found.append(
                Difference("arguments", shlex.join(arguments(x)), shlex.join(arguments(y)))
            )
        found.append(Difference("world size", x.world or 1, y.world or 1))
        found.append(Difference("varied", ",".join(x.vary) or None, ",".join(y.vary) or None))
        for row in [pair.first_difference] if pair.first_difference else pair.rows:
            found += state_differences(row)
    distinct: dict[str, Difference] = {}
    for difference in found:
        if difference.a != difference.b:
            distinct.setdefault(difference.what, difference)
    return tuple(distinct.values())


def state_differences(row: Row) -> list[Difference]:
    x, y = (step.state for step in row)
    return [found for found in _side_by_side(x, y) if found.a != found.b] if x and y else []


def _side_by_side(x: EndState, y: EndState) -> Iterator[Difference]:
    for name in dict.fromkeys(held.subject for held in x.switches + y.switches):
        ours, theirs = ([held for held in s.switches if held.subject == name] for s in (x, y))
        default = (ours + theirs)[0].default
        values = [held[0].value if held else default for held in (ours, theirs)]
        yield Difference(name, values[0], values[1], _setters(ours, theirs))
    one, other = _surroundings(x), _surroundings(y)
    yield from (Difference(name, one.get(name), other.get(name)) for name in one | other)
    seeds = [s.seeds[-1].value if s.seeds else None for s in (x, y)]
    yield Difference("seed", seeds[0], seeds[1], _setters([*x.seeds[-1:]], [*y.seeds[-1:]]))


def _surroundings(state: EndState) -> dict[str, object]:
    return {
        **{f"{name} version": version for name, version in state.versions},
        "devices": ", ".join(state.devices),
        **{
            "threads" if kind == "intra_op" else f"{kind.replace('_', '-')} threads": count
            for kind, count in state.threads
        },
        **dict(state.environment),
        **dict(state.kernels),
    }


def _setters(ours: list[HeldValue], theirs: list[HeldValue]) -> tuple[Place, ...]:
    runs: dict[tuple[str, int], str] = {}
    for run, values in (("run A", ours), ("run B", theirs)):
        for line in {(held.place.path, held.place.line) for held in values if held.place.path}:
            runs[line] = "both runs" if line in runs else run
    return tuple(Place(*line, f"set in {run}") for line, run in runs.items())
