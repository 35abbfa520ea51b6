"""A torch-free model of how ``allow_tf32`` and ``fp32_precision`` affect each other."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.pytorch.switch import Switch, Value

CUDNN = SWITCHES["cudnn_allow_tf32"]
MATMUL = SWITCHES["cuda_matmul_allow_tf32"]
MATMUL_PRECISION = SWITCHES["float32_matmul_precision"]

LEGACY = {CUDNN: (CUDNN,), **dict.fromkeys((MATMUL, MATMUL_PRECISION), (MATMUL, MATMUL_PRECISION))}
"""The older switches, each with those that share its state."""

SUCCESSORS = {
    CUDNN: SWITCHES["cudnn_conv_fp32_precision"],
    **dict.fromkeys((MATMUL, MATMUL_PRECISION), SWITCHES["cuda_matmul_fp32_precision"]),
}

_CELLS_OF_PRECISION = {
    "highest": ("ieee", "ieee"),
    "high": ("tf32", "tf32"),
    "medium": ("tf32", "bf16"),
}


class Precisions(NamedTuple):
    """The defaults are those of a new process."""

    cudnn_allows: bool = True
    matmul_precision: str = "highest"
    generic_all: str = "none"
    cuda_all: str = "none"
    cuda_conv: str = "default"
    cuda_rnn: str = "default"
    cuda_matmul: str = "none"
    mkldnn_matmul: str = "none"

    def after(self, switch: Switch, value: Value) -> "Precisions":
        if switch is CUDNN:
            cell = "tf32" if value else "none"
            return self._replace(cudnn_allows=bool(value), cuda_conv=cell, cuda_rnn=cell)
        if switch is MATMUL:
            precision, cell = ("high", "tf32") if value else ("highest", "ieee")
            return self._replace(matmul_precision=precision, cuda_matmul=cell)
        if switch is MATMUL_PRECISION:
            cuda, cpu = _CELLS_OF_PRECISION[str(value)]
            return self._replace(matmul_precision=str(value), cuda_matmul=cuda, mkldnn_matmul=cpu)
        # Assigning mkldnn's overall precision writes the generic cell.
        name = "_".join(switch.cell or ()).replace("mkldnn_all", "generic_all")
        cells: dict[str, Any] = {name: value} if name in self._fields else {}
        return self._replace(**cells)

    def refuses(self, legacy: Switch) -> bool:
        """Whether reading `legacy` raises RuntimeError."""
        if legacy is CUDNN:
            return {*map(self._is_tf32, (self.cuda_conv, self.cuda_rnn))} != {self.cudnn_allows}
        new, old = self._is_tf32(self.cuda_matmul), self.matmul_precision != "highest"
        if legacy is MATMUL:
            return new != old
        cpu = self.generic_all if self.mkldnn_matmul == "none" else self.mkldnn_matmul
        fitting = _CELLS_OF_PRECISION[self.matmul_precision][1]
        return (new and not old) or (cpu in ("tf32", "bf16") and cpu != fitting)

    def _is_tf32(self, cell: str) -> bool:
        chain = (cell, self.cuda_all, self.generic_all)
        fallback = "tf32" if cell == "default" else "none"
        return next((v for v in chain if v not in ("none", "default")), fallback) == "tf32"


def overridden(held: Mapping[Switch, Value], switch: Switch, value: Value) -> bool:
    """Whether changing `switch` to `value` takes away one of the values in `held`."""
    return any(
        switch.overlaps(other) and not _is_shielded(other, kept, switch, value)
        for other, kept in list(held.items())
    )


def _is_shielded(other: Switch, kept: Value, switch: Switch, value: Value) -> bool:
    """A parent's precision reaches only the operations that have none of their own."""
    if other is switch or not _is_parent(switch):
        return False
    if _is_parent(other):
        return other.name == "cudnn_fp32_precision" and kept != "none"
    if other is CUDNN and not kept:
        return value != "tf32"
    return kept != "none"


def _is_parent(switch: Switch) -> bool:
    return switch.cell is not None and switch.cell[1] == "all"
