from dataclasses import dataclass, field


@dataclass
class Span:
    first: float = 0.03
    steps: int = 2


@dataclass
class Sweep:
    span: Span = field(default_factory=Span)

    def rates(self) -> list[float]:
        return [self.span.first / 3**step for step in range(self.span.steps)]
