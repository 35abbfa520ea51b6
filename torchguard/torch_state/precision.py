"""Saves and restores torch's float32 precision, which its getters cannot do.

The state is a tree of cells, where "none" inherits from the parent, plus two legacy values whose
getters raise once they disagree with the cells. Getters show only inherited values, so saving
blanks a parent for a moment if one is set. That is not safe beside another thread's kernels.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

from torchguard.model.pytorch.catalogue import SWITCHES, overlapping
from torchguard.model.pytorch.switch import Switch, Value
from torchguard.process.undo import Undo
from torchguard.torch_state import access
from torchguard.torch_state.private import read_cell, write_cell

Cell: TypeAlias = tuple[str, str]

_ROOT = ("generic", "all")
_CELLS = [switch.cell for switch in SWITCHES.values() if switch.cell]
_PARENTS = [_ROOT, *(cell for cell in _CELLS if cell[1] == "all" and cell != _ROOT)]
_LEAVES = [cell for cell in _CELLS if cell not in _PARENTS]
_CUDNN, _MATMUL = SWITCHES["cudnn_allow_tf32"], SWITCHES["float32_matmul_precision"]


def covers(switch: Switch) -> bool:
    return bool(switch.cell or switch.reaches)


def capture(switches: list[Switch]) -> Undo:
    """Save what writes to `switches` can change, and nothing else."""
    views = {view for switch in switches for view in overlapping(switch)}
    legacy_views = [view for view in (_CUDNN, _MATMUL) if view in views]
    if not access.exists(SWITCHES["fp32_precision"]):
        return _capture_without_cells(legacy_views)
    # Writing a legacy value back changes every cell that it reaches.
    views |= {SWITCHES[name] for view in legacy_views for name in view.reaches}
    cells = {view.cell for view in views}
    shown = {cell: read_cell(cell) for cell in _LEAVES if cell in cells}
    with _parents_blank() as parents:
        own = {cell: read_cell(cell) for cell in shown}
        legacy = {view: _read_legacy(view) for view in legacy_views}

    def restore() -> None:
        with _parents_blank() as current_parents:
            for view, value in legacy.items():
                if _read_legacy(view) != value:
                    access.write(view, value)
            for cell, precision in own.items():
                _ensure(cell, precision)
            current_parents.update({cell: p for cell, p in parents.items() if cell in cells})
        # cuDNN's cells start as "tf32 unless a parent is set", which cannot be written back.
        for cell, precision in shown.items():
            if own[cell] != precision != read_cell(cell) and own[cell] != "none":
                write_cell(cell, "none")

    return restore


def _capture_without_cells(views: list[Switch]) -> Undo:
    """Up to torch 2.8 the legacy values are the whole state."""
    before = {view: access.read(view) for view in views}

    def restore() -> None:
        for view, value in before.items():
            if access.read(view) != value:
                access.write(view, value)

    return restore


@contextmanager
def _parents_blank() -> Iterator[dict[Cell, str]]:
    """Let each leaf show its own value. The parents then get the values in the yielded table."""
    parents = {}
    for cell in _PARENTS:
        parents[cell] = read_cell(cell)
        _ensure(cell, "none")
    try:
        yield parents
    finally:
        for cell in reversed(_PARENTS):
            _ensure(cell, parents[cell])


def _ensure(cell: Cell, precision: str) -> None:
    if read_cell(cell) != precision:
        write_cell(cell, precision)


def _read_legacy(view: Switch) -> Value:
    """Where the getter raises, bring the cells into a state in which it answers."""
    if (value := access.read(view)) is not None:
        return value
    cells = [cell for name in view.reaches if (cell := SWITCHES[name].cell)]
    own = {cell: read_cell(cell) for cell in cells}
    if view is _CUDNN:
        # With both cells alike, the getter answers exactly if the legacy value agrees with them.
        # Align them on the one that is no longer in its starting state.
        uses_tf32 = "tf32" in own.values()
        trial = {cell: "tf32" for cell in cells if uses_tf32}
    else:
        trial = dict.fromkeys(cells, "ieee")
    for cell, precision in trial.items():
        _ensure(cell, precision)
    value = access.read(view)
    for cell, precision in own.items():
        _ensure(cell, precision)
    return not uses_tf32 if view is _CUDNN and value is None else value
