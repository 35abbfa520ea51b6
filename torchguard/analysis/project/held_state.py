"""What state a named value holds, through the summaries of other modules."""

from torchguard.analysis.project.lookup import Lookup
from torchguard.model.pytorch import layers

_MAX_NAME = 500
"""An alias that leads through itself makes ever longer names."""


class Holdings:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._states: dict[str, str | None] = {}

    def state_in(self, value: str) -> str | None:
        """The kind of state that `value` is known to hold: see stateful.py."""
        if value in layers.KINDS:
            return value
        if value not in self._states:
            self._states[value] = None  # A value may be made from itself.
            self._states[value] = self._find_state(value)
        return self._states[value]

    def _find_state(self, value: str) -> str | None:
        maker = value.removesuffix("()")
        if maker != value and (kind := layers.made_by(maker)):
            return kind
        summary, path = self._lookup.split(value)
        if summary is None:
            return None
        held = [kind for part in summary.parts.get(path, ()) if (kind := self.state_in(part))]
        if maker != value and self._lookup.class_(maker):
            return self._state_of_instance(maker, held)
        if held:
            return held[0]
        facts = self._lookup.function(maker) if maker != value else None
        following = facts.returns if facts else self._lookup.follow(value)
        return self.state_in(following) if following and len(following) < _MAX_NAME else None

    def _state_of_instance(self, name: str, held: list[str]) -> str | None:
        bases, facts = self._lookup.lineage(name)[1:], self._lookup.class_(name)
        inherited = [self.state_in(f"{base}()") for base in (facts.bases if facts else ())]
        if any(layers.layer_name(base) or base.endswith("LightningModule") for base in bases):
            has_weights = {layers.MODULE, layers.PARAMETER} & {*held, *inherited}
            return layers.MODULE if has_weights else None
        summary, path = self._lookup.split(name)
        is_record = summary and summary.parts.get(f"{path}()") == (layers.RECORD,)
        return layers.RECORD if is_record else next(filter(None, inherited), None)
