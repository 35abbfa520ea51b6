"""What a guarded process hands down to the interpreters that it starts."""

import json
import os
from dataclasses import asdict, dataclass, field

from torchguard.guard import boot
from torchguard.model.config import Mode
from torchguard.model.switch import Value


@dataclass
class Inheritance:
    folder: str = ""
    run: str = ""
    job: str = ""
    """The launcher's job that `run` was derived from, if any."""
    mode: Mode | None = None
    enforced: bool = False
    project: str | None = None
    """Where the settings are looked for. Only a child that runs the same program is told."""
    pinned: dict[str, Value] = field(default_factory=dict)
    scoped: dict[str, Value] = field(default_factory=dict)
    seed: int | None = None

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    def publish(self) -> None:
        os.environ[boot.VARIABLE] = self.to_text()


def inherited() -> Inheritance:
    """What this process was handed, if it can be read."""
    try:
        return Inheritance(**json.loads(os.environ.get(boot.VARIABLE, "{}")))
    except (ValueError, TypeError):
        return Inheritance()
