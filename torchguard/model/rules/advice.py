"""The message and suggested fix of each finding, shared by static and run-time checks.

`values` maps each switch to its new value as source code, or to ``...`` where that is unknown.
"""

from collections.abc import Callable, Mapping, Sequence

from torchguard.model.findings import Advice, Place
from torchguard.model.pytorch.catalogue import BY_ATTRIBUTE, DISABLED_BY_BARE_FLAGS
from torchguard.model.pytorch.misspellings import Misspelling
from torchguard.model.pytorch.switch import Switch
from torchguard.model.pytorch.tf32 import CUDNN, SUCCESSORS
from torchguard.model.rules.as_written import TorchOnly
from torchguard.model.rules.scope_advice import keywords, ways_to_scope


def frozen_flag(switch: Switch, value: str) -> Advice:
    return Advice(
        f"Assigning {switch.spelling} raises RuntimeError here: flags are frozen",
        f'Use "with torchguard.flags({keywords({switch: value})}):"',
    )


def unscoped_flag(values: Mapping[Switch, str], *, entry_point: bool = False) -> Advice:
    """`entry_point`: the writer would be an owner, but for `enforce` or `strict`."""
    switch, given = next(iter(values)), keywords(values)
    message = f"{switch.spelling} changes {switch.effect} for the whole process"
    message += (
        ", and with strict or torchguard.enforce even the main script must use set_flags"
        if entry_point
        else ", and nothing puts it back"
    )
    if isinstance(values[switch], TorchOnly):
        return Advice(message, ways_to_scope(values))
    if entry_point:
        return Advice(message, f"Write torchguard.set_flags({given})")
    return Advice(message, f"{ways_to_scope(values)}, or torchguard.set_flags({given}) at start-up")


def flag_in_constructor(values: Mapping[Switch, str]) -> Advice:
    """A scope in a constructor would end before the work that the setting is meant for."""
    ours = _or_set_flags(values)
    return Advice(
        unscoped_flag(values).message,
        f"Move this line to your program's entry point{ours}. If only this object needs the"
        " setting, set and restore it in the method that does the work",
    )


def switch_on_import(values: Mapping[Switch, str]) -> Advice:
    switch, ours = next(iter(values)), _or_set_flags(values)
    return Advice(
        f"Importing this module changes {switch.effect} for every importer ({switch.spelling})",
        f"If the whole program needs it, move it to your main script{ours}."
        f" If only some code does, set it there. {ways_to_scope(values)}",
    )


def _or_set_flags(values: Mapping[Switch, str]) -> str:
    """The ways to write a line that is moved to the entry point."""
    if isinstance(next(iter(values.values())), TorchOnly):
        return ""
    return f", as it is or as torchguard.set_flags({keywords(values)})"


def seed_on_import(seed: str) -> Advice:
    return Advice(
        "Importing this module replaces the global seed of every importer",
        f"Seed in the entry point. For this module's own draws, {_own_generator(seed)}",
    )


def flags_disables_backend(backend: str) -> Advice:
    return Advice(
        f"{backend}.flags() turns {DISABLED_BY_BARE_FLAGS[backend]} off:"
        ' "enabled" defaults to False',
        "Pass enabled=True, or use torchguard.flags(), which changes only what it is given",
    )


def partial_seed(seed: str, *, every_gpu: bool, kind: str = "cuda") -> Advice:
    call, left = ("_all", "the CPU") if every_gpu else ("", "the CPU and every other GPU")
    left = "the CPU" if kind == "mps" else left
    return Advice(
        f"torch.{kind}.manual_seed{call} leaves {left} unseeded, so the run will not repeat",
        f"Call torch.manual_seed({seed}) or torchguard.seed({seed}), which seed every device",
    )


def unknown_flag(path: str, found: Misspelling, value: str) -> Advice:
    message = {
        "ignored": f"Assigning {path} does nothing: torch has no such flag",
        "refused": f"Assigning {path} raises AttributeError: torch has no such flag",
        "function": f"Assigning {path} changes no flag: it replaces the function",
    }[found.kind]
    if found.meant is None:
        return Advice(message, "Remove the line, or guard it with hasattr if another torch has it")
    # `torch.seed` takes no argument.
    function = found.meant.replace(".seed", ".manual_seed")
    line = f"{found.meant} = {value}" if found.meant in BY_ATTRIBUTE else f"{function}({value})"
    return Advice(message, f'Did you mean "{line}"?')


def flags_resets_others(backend: str, unnamed: Sequence[str]) -> Advice:
    """`unnamed`: the parameters of ``flags`` that were not given."""
    kept = ", ".join(f"{name}=None" for name in unnamed)
    return Advice(
        f"{backend}.flags() also resets {', '.join(unnamed)} inside the block",
        f"Pass {kept}, or use torchguard.flags(), which changes only what it is given",
    )


def tf32_api_mix(legacy: Switch, precision: Switch, *, reading: bool) -> Advice:
    """`legacy` cannot be read, now or from now on, since `precision` disagrees with it."""
    read = f"reading {legacy.attribute}" if legacy.attribute else f"{legacy.getter}()"
    if reading:
        flags = ", which cudnn.flags() does too," if legacy is CUDNN else ""
        message = f"Once {precision.spelling} is set, {read}{flags} raises RuntimeError here"
    else:
        flags = ", and so do cudnn.flags() and torch.export" if legacy is CUDNN else ""
        message = (
            f"{precision.spelling} and {legacy.spelling} now disagree:"
            f" from here on {read} raises RuntimeError{flags}"
        )
    return Advice(message, f"Keep to one of the two: use {SUCCESSORS[legacy].spelling} throughout")


def missing_generator(shuffler: str) -> Advice:
    """`shuffler`: the name of the loader's class, the sampler's, or ``random_split``."""
    outcome = "split" if shuffler == "random_split" else "order"
    made = f'torch.Generator().manual_seed(seed) or torchguard.generator("{outcome}")'
    # A split must come out the same each time it is made, and an order must not.
    kept = f"Make one generator at start-up, {made}, and pass it as generator= to each new loader"
    return Advice(
        f"{shuffler} draws from the global generator, so any earlier draw changes the {outcome}",
        f"Pass generator={made}" if outcome == "split" else kept,
    )


def choice_replaced(values: Mapping[Switch, str]) -> Advice:
    switch, value = next(iter(values.items()))
    return Advice(
        f"This sets {switch.spelling} to {value}, in place of what the program had chosen",
        "Pass the value that you want in the framework's own arguments",
    )


def leaked_flag(switch: Switch, before: str, after: str) -> Advice:
    return Advice(
        f"{switch.spelling} was left at {after}, not put back to {before}:"
        " all later code runs with that value",
        f'Use "with torchguard.flags({keywords({switch: after})}):", which restores on any exit',
    )


CONFLICTING_FLAGS = Advice(
    "cudnn.deterministic and cudnn.benchmark are both on: the autotuner may pick another"
    " algorithm in each run, so results do not repeat",
    "For runs that repeat, set cudnn.benchmark = False. For speed, set cudnn.deterministic = False",
)


def leaked_in_tests(actor: str, switch: Switch, before: str, after: str) -> Advice:
    """`actor`: the test or fixture, as the subject of a sentence."""
    return Advice(
        f"{actor} left {switch.spelling} at {after}, not {before}, for the tests that follow",
        leaked_flag(switch, before, after).fix,
    )


def leaked_by_collection(actor: str, switch: Switch, before: str, after: str) -> Advice:
    given = keywords({switch: after})
    return Advice(
        f"{actor} left {switch.spelling} at {after}, not {before}, for every test of the run",
        f'Yield inside "with torchguard.flags({given}):" in a fixture,'
        f" or call torchguard.set_flags({given}) in conftest.py",
    )


def global_reseed(when: str, seed: str, *, in_loop: bool = False) -> Advice:
    """A scope with the same seed would hide the finding and keep the draws the same."""
    fix = f"Seed once, at start-up. Only for draws that must repeat: {_own_generator(seed)}"
    return Advice(
        f"This reseeds the global generator {when}: later dropout, noise and shuffles repeat",
        "Seed once, before the loop, or add the loop's counter to the seed" if in_loop else fix,
    )


def seed_as_generator(seed: str) -> Advice:
    return Advice(
        "This makes no new generator: it reseeds the global one and returns it, so later dropout,"
        " noise and shuffles no longer follow the program's seed",
        f"Use torch.Generator().manual_seed({seed}), with device= for draws on a GPU",
    )


def reseed_per_item(library: str, private: str) -> Advice:
    """`private`: what makes a generator of `library` from a seed."""
    return Advice(
        f"This gives the global generator of {library} the same seed for every item,"
        " so all items draw the same numbers",
        "Remove it: a loader seeds each worker. For an item that must always be the same,"
        f" draw from {private}(index)",
    )


def other_reseed_in_forward(library: str, private: str) -> Advice:
    return Advice(
        f"This reseeds the global generator of {library} in every forward pass:"
        " later draws from it are affected too",
        f"Seed once, at start-up, or draw from a {private}(seed) of the model's own",
    )


def seed_replaced(programs: int | None, seed: int | None) -> Advice:
    old = "" if programs is None else f" {programs}"
    return Advice(
        f"This replaces the program's seed{old} with {'a random one' if seed is None else seed}"
        " for all that runs afterwards",
        f"Leave the global seed alone: {_own_generator('...' if seed is None else str(seed))}",
    )


def on_gpus_too(words: Callable[[], Advice]) -> Advice:
    advice = words()
    return Advice(
        advice.message,
        f"{advice.fix}. A GPU is reseeded too, and torch.set_rng_state and fork_rng(devices=[])"
        " put back only the CPU",
    )


def seed_randomised(function: str = "torch.seed", reach: str = "every device") -> Advice:
    return Advice(
        f"{function}() gives {reach} a random seed, so the run will not repeat",
        "Draw from a torch.Generator of its own",
    )


def lost_rng_state(seed: int) -> Advice:
    return Advice(
        f"This state will be lost: CUDA has not started, and then torch applies seed {seed} last",
        "Call torch.cuda.init() before restoring the state",
    )


def _own_generator(seed: str) -> str:
    return (
        f"pass generator=torch.Generator().manual_seed({seed}),"
        f' or draw inside "with torchguard.seeded({seed}):"'
    )


def late_seed(seeded_at: Place) -> Advice:
    return Advice(
        f"These weights are drawn before the first seed, at {seeded_at}, and then trained,"
        " so every run starts from different weights",
        "Seed before this line, as with torch.manual_seed(seed)",
    )


def rng_in_backward(devices: list[str]) -> Advice:
    return Advice(
        f"This backward pass draws new random numbers (on {', '.join(devices)}). If it computes a"
        " forward pass again, as with dropout, the gradients do not match the first pass",
        "Use torch.utils.checkpoint with preserve_rng_state=True, or save the generator's state in"
        " forward and set it inside torch.random.fork_rng() in backward",
    )
