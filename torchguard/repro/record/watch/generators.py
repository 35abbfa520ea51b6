"""The history of each generator: where it was made or seeded, and each draw since."""

import random
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
import wrapt

from torchguard.guard.attribution.frames import CodeKind
from torchguard.guard.faults import FaultBarrier
from torchguard.guard.unseeded.entropy import EntropyHooks, fed_by, sequence_of
from torchguard.repro.protocol.watch import SEED, STATE, EntryKind, Read, Sign
from torchguard.repro.record.replaced_functions import HookedFunction, replace_function
from torchguard.repro.record.watch.log import WatchLog
from torchguard.repro.record.watch.values import generator_state, plain_digest
from torchguard.repro.record.watch.variables import LastWriters
from torchguard.torch_state import private
from torchguard.torch_state.device_generators import HiddenGenerator, beyond_cuda, generator_of
from torchguard.torch_state.generators import can_be_read, looks_chosen
from torchguard.torch_state.private.dispatch import generator_identity
from torchguard.torch_state.provenance import PROVENANCE

_DRAWS_TOLD_APART = 50_000
"""After so many calls of `random` and numpy, a line's draws are one event."""
_PRIVATE_GENERATORS = 16
_HEAP_SEARCHES = 16
_NUMPYS = "a numpy generator"
_RESTORERS = ("setstate", "set_state", "set_rng_state")


@dataclass
class GeneratorHistory:
    name: str
    generator: Any
    state: str | None = None
    last: int | None = None
    by_state: dict[str | None, int] = field(default_factory=dict)
    seed: str | None = None
    is_from_import: bool = False
    """What a library draws as it is imported goes into names and the like, not into results."""
    sequence: Any = None
    """For one of numpy's that was made from entropy: its SeedSequence."""


class GeneratorWatch:
    def __init__(self, log: WatchLog, variables: LastWriters, barrier: FaultBarrier) -> None:
        self._log, self._variables, self._barrier = log, variables, barrier
        self._global: list[GeneratorHistory] = []
        self._private: list[GeneratorHistory] = []
        self._torch: dict[object, GeneratorHistory] = {}
        self._seeded_torch: dict[str, int] = {}
        self._calls_left = _DRAWS_TOLD_APART
        self._unplaced: list[tuple[Any, int]] = []
        """SeedSequences from entropy whose generators are yet to be found, with their events."""
        self._searches_left = _HEAP_SEARCHES

    def start(self) -> None:
        self._cpu = self._torch_history(torch.default_generator, "torch's global generator")
        self._moved(self._cpu, "start", None)
        self._cpu.seed = plain_digest(torch.initial_seed())
        private.hide_from_dynamo(HookedFunction.__call__.__code__)
        self._wrap(random, "the random module")
        wrapt.register_post_import_hook(
            lambda module: self._wrap(module, "numpy's global generator"), "numpy.random"
        )
        EntropyHooks(self._barrier, self._made_from_entropy)

    def forked(self) -> None:
        """Python has reseeded `random`."""
        self._moved(self._global[0], "start", None)

    def tell_draws_apart(self, is_on: bool) -> None:
        self._calls_left = _DRAWS_TOLD_APART if is_on else 0

    def poll(self, site: int | None, *, reseeds: bool = False) -> None:
        """Put down to `site` what no hook saw."""
        if site is not None:
            self._notice_device_seed(site)
        while self._unplaced:
            sequence, number = self._unplaced.pop()
            for generator in fed_by(sequence)[:_PRIVATE_GENERATORS]:
                history = GeneratorHistory(_NUMPYS, generator, last=number)
                history.sequence = sequence_of(generator)
                self._private = [*self._private[-_PRIVATE_GENERATORS:], history]
        for history in (*self._global, *self._private):
            generator, sequence = history.generator, history.sequence
            if sequence and sequence_of(generator) is not sequence:
                self._private.remove(history)  # It was given a seed after all.
                continue
            if history.is_from_import:
                history.state, history.is_from_import = generator_state(generator), False
            if history.state is None:  # It was still being made. A copy starts as it did.
                history.state = generator_state(type(generator)(sequence))
            if (state := generator_state(generator)) != history.state:
                self._moved(history, "seed" if reseeds else "draw", site, state=state)

    def seeder_called(self, frame: FrameType) -> Callable[..., Any] | None:
        """A trace function for torch's `manual_seed` and its like. No alias gets past that."""
        if (name := frame.f_code.co_name) not in ("manual_seed", "seed", "set_rng_state"):
            return None
        # No seed can be read from these, so only their states show what this call does.
        hidden = [
            self._hidden_history(each)
            for each in beyond_cuda().values()
            if type(each) is HiddenGenerator
        ]

        def returned(frame: FrameType, event: str, argument: object) -> Any:
            if event == "return":
                with self._barrier:
                    seed = torch.initial_seed()
                    self._set(self._cpu, name, None if name == "seed" else seed, frame.f_back)
                    self._cpu.seed = plain_digest(seed)
                    self._seeded_torch[self._cpu.seed] = self._cpu.last or 0
                    for history in hidden if name != "set_rng_state" else ():
                        self._set(history, name, None if name == "seed" else seed, frame.f_back)
            return returned

        private.hide_from_dynamo(returned.__code__)
        return returned

    def before_operation(self, generator: Any, device: Any) -> GeneratorHistory | None:
        """The generator that an operation may draw from, brought up to date."""
        name, on_device = "a torch.Generator", None
        if generator is None:
            generator = on_device = generator_of(device)
        if type(generator) is HiddenGenerator:
            return self._hidden_history(generator)
        if on_device is not None:
            name = _global_name(device.type)
        elif generator is None:
            generator = torch.default_generator
        if not can_be_read(generator):
            return None
        history = self._torch_history(generator, name)
        if (state := generator_state(generator)) != history.state:
            # A generator's own methods cannot be hooked, and a GPU gets its seed when it starts.
            seed = plain_digest(generator.initial_seed())
            setter = max(self._variables.changer(generator) or 0, self._seeded_torch.get(seed, 0))
            is_first = on_device is not None and not (history.last or setter)
            if is_first and not _was_seeded(generator, device.type):
                self._moved(history, "start", None, state=state)
            elif seed != history.seed or setter > (history.last or 0):
                reads: dict[str, Read] = {SEED: (seed, None, setter or None)}
                self._moved(history, "seed", None, reads, state=state)
            elif state in history.by_state:
                self.drawn(history, state, history.by_state[state])
            else:
                self._moved(history, "draw", None, state=state)  # As by another thread.
            history.seed = seed
        return history

    def drawn(self, history: GeneratorHistory, state: str | None, operation: int) -> None:
        history.state, history.last = state, operation
        history.by_state[state] = operation

    def _notice_device_seed(self, site: int) -> None:
        """One for a type of device alone, which the guard saw. It may take effect much later."""
        for (devices, _), seed in list(PROVENANCE.seedings.items())[-1:]:
            kind, digest = devices.partition(":")[0], plain_digest(seed)
            if kind not in ("all", "cpu") and digest not in self._seeded_torch:
                reads: dict[str, Read] = {SEED: (digest, None, None)}
                self._seeded_torch[digest] = self._log.add(
                    "seed", _global_name(kind), site, reads, {}
                )

    def _hidden_history(self, generator: HiddenGenerator) -> GeneratorHistory:
        kind = generator.device.type
        history = self._torch.setdefault(generator, GeneratorHistory(_global_name(kind), generator))
        if (state := generator_state(generator)) == history.state:
            return history
        if state in history.by_state:
            self.drawn(history, state, history.by_state[state])
        elif seeds := PROVENANCE.own_seeds(kind):
            seed = plain_digest(seeds[-1])
            reads: dict[str, Read] = {SEED: (seed, None, self._seeded_torch.get(seed))}
            self._moved(history, "seed", None, reads, state=state)
        else:
            self._moved(history, "draw" if history.last else "start", None, state=state)
        return history

    def _torch_history(self, generator: Any, name: str) -> GeneratorHistory:
        key = generator_identity(generator)
        if key not in self._torch:
            self._torch[key] = GeneratorHistory(name, generator)
        return self._torch[key]

    def _wrap(self, module: Any, name: str) -> None:
        history = GeneratorHistory(name, module.random.__self__)
        self._global.append(history)
        self._moved(history, "start", None)
        for attribute, function in list(vars(module).items()):
            is_method = getattr(function, "__self__", None) is history.generator
            if is_method or attribute == "seed":
                replace_function(module, attribute, self._wrapper(history, attribute, function))

    def _wrapper(self, history: GeneratorHistory, name: str, function: Any) -> Any:
        def called(args: Any, kwargs: Any) -> None:
            with self._barrier:
                caller = sys._getframe(2).f_back
                if name == "seed" or name in _RESTORERS:
                    self._set(history, name, next(iter((*args, *kwargs.values())), None), caller)
                elif generator_state(history.generator) != history.state:
                    self._calls_left -= 1
                    self._moved(history, "draw", self._log.site(caller))

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if not private.is_compiling() and (self._calls_left > 0 or is_setter):
                called(args, kwargs)
            return result

        is_setter = name == "seed" or name in _RESTORERS
        private.hide_from_dynamo(wrapper.__code__)
        return wrapper

    def _set(
        self, history: GeneratorHistory, how: str, seed: object, caller: FrameType | None
    ) -> None:
        state = generator_state(history.generator)
        if how in _RESTORERS and state in history.by_state:
            # What was drawn meanwhile has had no effect.
            self.drawn(history, state, history.by_state[state])
            return
        reads: dict[str, Read] = {}
        if seed is not None:
            reads[SEED] = plain_digest(seed) if type(seed) is int else state, None, None
        signs: dict[Sign, int] = {"entropy": 0} if seed is None else {}
        self._moved(history, "seed", self._log.site(caller), reads, signs, state)

    def _made_from_entropy(self, caller: FrameType, made: Any) -> None:
        generator, sequence = made if type(made) is tuple else (made, None)
        if generator is self._global[0].generator or _is_standard_librarys(self._log, caller):
            return
        name = "a random.Random" if sequence is None else _NUMPYS
        number = self._log.add("entropy", name, self._log.site(caller), {}, {})
        if generator is not None:
            history = GeneratorHistory(name, generator, last=number, sequence=sequence)
            history.state = None if sequence else generator_state(generator)
            history.is_from_import = _is_in_library_import(self._log, caller)
            self._private = [*self._private[-_PRIVATE_GENERATORS:], history]
        elif self._searches_left and not _is_in_library_import(self._log, caller):
            # As in Gymnasium, which makes the sequence first and the generator from it.
            self._searches_left -= 1
            self._unplaced.append((sequence, number))

    def _moved(
        self,
        history: GeneratorHistory,
        kind: EntryKind,
        site: int | None,
        reads: dict[str, Read] | None = None,
        signs: dict[Sign, int] | None = None,
        state: str | None = None,
    ) -> None:
        state = state or generator_state(history.generator)
        if kind == "draw":
            reads = {STATE: (history.state, history.last, None)}
        number = self._log.add(kind, history.name, site, reads or {}, {STATE: state}, signs)
        self.drawn(history, state, number)


def _global_name(kind: str) -> str:
    return f"the {'GPU' if kind == 'cuda' else f'{kind} device'}'s global generator"


def _was_seeded(generator: Any, kind: str) -> bool:
    """A device gives itself a random seed as it starts. A restored state brings its own."""
    return bool(PROVENANCE.own_seeds(kind)) or looks_chosen(generator.initial_seed(), kind)


def _is_standard_librarys(log: WatchLog, frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals.get("__name__") in ("random", None):
        frame = frame.f_back
    return frame is None or log.origin(frame) is CodeKind.STANDARD_LIBRARY


def _is_in_library_import(log: WatchLog, frame: FrameType | None) -> bool:
    while frame is not None and not log.is_users_own(frame):
        if frame.f_code.co_name == "<module>":
            return True
        frame = frame.f_back
    return False
