"""The reference: one program's sketches in a small file that can be committed."""

from dataclasses import dataclass

from torchguard.repro.compare.result import ComparedRun
from torchguard.repro.parity.sketched_run import SketchedRun


@dataclass(frozen=True)
class Reference:
    last: ComparedRun
    """The command that it was made from."""
    steps: int
    lifted: SketchedRun
    """With its noise."""
    own: SketchedRun
