"""Which part of a statement gave a value, where it builds a record or passes several arguments."""

from torchguard.repro.compare.origin.candidates import Lead, Link, are_equal, differ
from torchguard.repro.protocol.watch import FIELD, WatchedField


class FieldLinks:
    """How firmly each of a line's sources leads to the wanted value. None if it does not at all."""

    def __init__(self, lead: Lead) -> None:
        pair = lead.pair
        self._all = fields = pair.a.fields
        values = [
            (pair.a.writes.get(f"{FIELD}{n}"), pair.b.writes.get(f"{FIELD}{n}"))
            for n in range(len(fields))
        ]
        self._varying = [
            field
            for field, value in zip(fields, values, strict=True)
            if not are_equal(*value)
            and (
                field.has_call
                or field.signs
                or any(k in pair.a.reads and not are_equal(*pair.inputs(k)) for k in field.reads)
            )
        ]
        known = [each for each in (lead.wanted, lead.part) if differ(*each) and each in values]
        self._givers = [fields[values.index(known[0])]] if known else self._varying

    def of_input(self, label: str) -> Link | None:
        return self._link([field for field in self._all if label in field.reads])

    def of_sign(self, sign: str) -> Link | None:
        return self._link([field for field in self._all if sign in field.signs])

    def of_calls(self) -> Link | None:
        """It is not known in which field a call was made, or whether in any."""
        callers = [field for field in self._varying if field.has_call]
        if callers and self._link(callers) is None:
            return None
        return Link.AMONG_OTHERS if len(callers) > 1 else self._link(callers)

    def _link(self, users: list[WatchedField]) -> Link | None:
        if not users:
            return Link.SEEN
        gives = [field in users for field in self._givers]
        if not any(gives):
            return None
        return Link.SEEN if all(gives) else Link.AMONG_OTHERS
