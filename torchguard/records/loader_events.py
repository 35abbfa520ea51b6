"""What one process noted about its data loading, to be compared with the others."""

from dataclasses import dataclass, field

from torchguard.model.record import Drawn, Epoch, Split


@dataclass
class LoaderEvents:
    epochs: list[Epoch] = field(default_factory=list)
    draws: list[Drawn] = field(default_factory=list)
    splits: list[Split] = field(default_factory=list)
