"""Reports a generator that no seed reached, once it is known that training draws from it."""

import sys
from collections import deque
from functools import partial
from types import FrameType
from typing import Any

import torch

from torchguard.guard import inheritance
from torchguard.guard.attribution.authors import Author, nearest_author
from torchguard.guard.attribution.frames import is_program_frame
from torchguard.guard.attribution.source.bytecode import Code, functions_of
from torchguard.guard.hooks.steps import FirstSteps
from torchguard.guard.loaders.creation_sites import creation_at
from torchguard.guard.policy import Policy
from torchguard.guard.unseeded.entropy import EntropyHooks, fed_by, sequence_of
from torchguard.guard.unseeded.user_code import UserCode
from torchguard.guard.unseeded.watched_generators import WatchedGenerator
from torchguard.model.findings import Advice, Place
from torchguard.torch_state.generators import host_generators, looks_chosen
from torchguard.torch_state.private.loaders import bit_generator

_RULE = "unseeded-generator"
_PLACE_LIMIT = 64
_EACH_PLACE = 4
_ENTROPY_BITS = 96
_SEEDERS = {"torch": "manual_seed", "random": "seed", "numpy.random": "seed"}


def install(policy: Policy, first_steps: FirstSteps) -> None:
    judge = UnseededJudge(policy)
    first_steps.watch(judge.stepped)
    first_steps.at_end(judge.end)
    policy.recorder.after_fork(judge.forked)


class UnseededJudge:
    def __init__(self, policy: Policy) -> None:
        self._policy = policy
        self._hooks = EntropyHooks(policy.recorder.surviving_faults, self._made)
        self._watched: dict[tuple[Place, ...], deque[WatchedGenerator]] = {}
        self._settled: set[object] = set()
        self._program: UserCode | None = None
        self._has_stepped = False
        self._seed_at_start = torch.initial_seed()
        self._parent_seeds = bool((given := inheritance.inherited().spawned) and given.seeded)
        self._is_spawned = given is not None
        # A seeding helper that ran before the guard leaves no mark on `random`.
        self._globals: dict[str, WatchedGenerator] = {}
        if not looks_chosen(self._seed_at_start):
            self._globals["random"] = WatchedGenerator(host_generators()["the random module"])

    def stepped(self, optimizer: object) -> None:
        # One test's seed says nothing of the next test's wishes.
        if not self._policy.in_test_run and (author := nearest_author(sys._getframe())):
            self._find_numpys_global()
            if self._program_seeds(author):
                self._judge_made(is_training=self._has_stepped)
                self._judge_globals(author)
            self._has_stepped = True

    def forked(self) -> None:
        """What a worker inherits has been drawn from already; only its own draws count."""
        self._parent_seeds |= looks_chosen(torch.initial_seed())
        self._globals.pop("random", None)  # Python has given it new entropy.
        for group in self._watched.values() if self._parent_seeds else ():
            for watched in group:
                watched.has_moved()
                watched.was_drawn = False

    def end(self) -> None:
        self._hooks.remove()
        try:
            # A loader's workers never step. They are alike, so the first speaks for all.
            if self._parent_seeds and self._policy.worker() == 0 and not self._policy.in_test_run:
                self._judge_made(is_training=True)
        finally:
            self._watched, self._globals, self._program = {}, {}, None

    def _made(self, frame: FrameType, made: Any) -> None:
        while frame.f_back and frame.f_globals.get("__name__") == "random":
            frame = frame.f_back
        site = creation_at(frame, "generator") if is_program_frame(frame) else None
        if site is None or site.author.is_installed:
            return
        key = (site.place, *(caller.place for caller in site.author.callers[:3]))
        if key not in self._settled and (key in self._watched or len(self._watched) < _PLACE_LIMIT):
            generator, sequence = made if type(made) is tuple else (made, None)
            kept = self._watched.setdefault(key, deque(maxlen=_EACH_PLACE))
            kept.append(WatchedGenerator(generator, sequence, site))

    def _judge_made(self, *, is_training: bool) -> None:
        for key, group in list(self._watched.items()):
            for watched in list(group):
                if self._settles(watched, group, is_training):
                    self._settled.add(key)
                    self._watched.pop(key, None)
                    break

    def _settles(
        self, watched: WatchedGenerator, beside: deque[WatchedGenerator], is_training: bool
    ) -> bool:
        made = watched.made
        if made is None or (watched.generator is not None and not watched.has_moved()):
            return False
        program = self._read(made.author)
        if not program.trains_on(made.author, is_direct=made.is_direct):
            return True
        if watched.generator is None:
            if watched in beside:
                beside.remove(watched)
            fed = [
                WatchedGenerator(each, sequence_of(each), made) for each in fed_by(watched.sequence)
            ]
            beside.extend(fed)
            return any(self._settles(each, beside, is_training) for each in fed[-_EACH_PLACE:])
        # One that was tried out and then replaced by a seeded one has done no harm.
        is_local = made.is_direct and not program.keeps_in_attribute(made.author.site)
        if is_training or is_local or watched.is_in_use:
            made.report(self._policy, _RULE, partial(_made_from_entropy, made.is_direct))
            return True
        return False

    def _judge_globals(self, author: Author) -> None:
        if "torch" not in self._settled:
            self._settled.add("torch")
            seed = torch.initial_seed()
            if seed == self._seed_at_start and not looks_chosen(seed):
                self._report_global("torch", author)
            self._judge_torch_generators(author)
        for module, watched in list(self._globals.items()):
            if module in self._settled:
                continue
            watched.has_moved()
            if watched.was_drawn and not watched.is_cleared:
                self._settled.add(module)
                # `random` may have been seeded before torch was imported, and the guard with it.
                if module != "random" or not self._read(author).seeds(
                    module, on_import=self._is_spawned
                ):
                    self._report_global(module, author)

    def _judge_torch_generators(self, author: Author) -> None:
        running = [site.compiled for site in author.callers if not site.is_installed]
        defined = (function for code in running for function in functions_of(code.globals))
        if any(_may_randomise(each) for each in (*running, *defined)):
            program = self._read(author)
            for call in program.randomised_generators():
                words = partial(_made_from_entropy, is_direct=True)
                self._policy.report(_RULE, program.author_of(call, author), words)

    def _report_global(self, module: str, author: Author) -> None:
        program = self._read(author)
        if draw := program.training_draw(module):
            words = partial(_never_seeded, module, self._is_spawned and self._parent_seeds)
            self._policy.report(_RULE, program.author_of(draw, author), words)

    def _find_numpys_global(self) -> None:
        generator = host_generators().get("numpy's global generator")
        if generator is not None and "numpy.random" not in self._globals:
            bits = bit_generator(generator)
            sequence = sequence_of(bits)
            entropy = getattr(sequence, "entropy", None)
            if type(entropy) is int and entropy.bit_length() > _ENTROPY_BITS:
                self._globals["numpy.random"] = WatchedGenerator(bits, sequence)

    def _program_seeds(self, author: Author) -> bool:
        if self._parent_seeds or looks_chosen(torch.initial_seed()):
            return True
        # Libraries seed these two for themselves, so the user's source must ask for it too.
        seeded = []
        if watched := self._globals.get("random"):
            watched.has_moved()
            seeded += ["random"] if watched.is_cleared else []
        if "numpy.random" in sys.modules and "numpy.random" not in self._globals:
            seeded.append("numpy.random")
        return any(self._read(author).seeds(module) for module in seeded)

    def _read(self, author: Author) -> UserCode:
        self._program = self._program or UserCode(author.callers)
        return self._program


def _may_randomise(code: Code) -> bool:
    """Whether it calls `seed` on an object that is no module. Asking saves parsing the source."""
    statements = code.statements if "seed" in code.code.co_names else []
    calls = (load for each in statements for load in each.loads if load.is_method)
    return any(call.key == ".seed" and code.value(call) is None for call in calls)


def _made_from_entropy(is_direct: bool) -> Advice:
    what = "This generator starts" if is_direct else "This call makes a generator that starts"
    return Advice(
        f"{what} unseeded, and training draws from it: the program's seed does not reach it,"
        " so the run will not repeat",
        "Give it a seed that follows from the run's, and that differs between workers and ranks"
        if is_direct
        else "Seed the object that holds it, through its own seed method or argument",
    )


def _never_seeded(module: str, in_child: bool) -> Advice:
    where = " in this process: a spawned child inherits no seed" if in_child else ""
    return Advice(
        f"Training draws from the global generator of {module}, which was never seeded{where}."
        " The run will not repeat",
        f"Call {module}.{_SEEDERS[module]}(seed) "
        + ("at the start of the child's function" if in_child else "where the program seeds")
        + ", or torchguard.seed(seed), which seeds torch, numpy and random",
    )
