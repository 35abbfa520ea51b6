"""The table of origins: why two runs may differ, how each is recognised, its words and its cure.

A new kind that a call gives away is one row with its `calls`, and a test.
"""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Kind: TypeAlias = Literal["generator", "order", "data", "weights", "operation", "setting"]
"""The `kind` of the JSON output."""


@dataclass(frozen=True)
class OriginRow:
    kind: Kind
    message: str
    fix: str = ""
    beside: str = ""
    """What to say of the second line that belongs to it."""
    nature: Literal["random", "reading", "consequence", "plain"] = "plain"
    """`random` differs by itself. So does a `reading`, but most are harmless. A `consequence`
    has a cause of its own, if the runs were started alike."""
    through_libraries: bool = False
    """It is believed even where the chain of values passes through code that was not watched."""
    calls: str = ""
    """What may give other results for equal arguments. It only explains a difference that shows."""
    after_resume: "OriginRow | None" = None
    with_settings: str = ""
    """The message where the runs' settings differ."""


_DRAWN = "the draw that the result depends on"
_SEED_FIRST = "Pass in a fixed seed, or a value that is derived from one."
_SAME_FILES = "Give both runs the same files. If the program writes them, check that code."

# In order of precedence. The last ones are true of many harmless values too.
ORIGINS: dict[str, OriginRow] = {
    "unseeded": OriginRow(
        "generator",
        "this draws from {subject}, which has not been seeded in this process by then",
        "Seed it before this line: {seeder}.",
        nature="random",
    ),
    "unseeded weights": OriginRow(
        "weights",
        "these weights are drawn from {subject}, which has not been seeded in this process by then",
        "Seed it before this line: {seeder}.",
        nature="random",
    ),
    "weights not loaded": OriginRow(
        "weights",
        "these weights keep their random start, drawn without a seed, though others are loaded",
        "If they should be loaded too, look for them among the load's missing keys. If the layer"
        " is meant to be new, seed before this line: {seeder}.",
        "weights are loaded here",
        nature="random",
    ),
    "training mode": OriginRow(
        "generator",
        "this is in training mode while nothing is trained, so it drops values at random",
        "Call eval() on the model first. If the noise is wanted, seed before it: {seeder}.",
        nature="random",
    ),
    "made from entropy": OriginRow(
        "generator",
        "{subject} is made here without a seed, and the result depends on its draws",
        "Give it a seed, as in {maker}.",
        _DRAWN,
        nature="random",
    ),
    "seeded from entropy": OriginRow(
        "generator",
        "this seeds {subject} from the operating system, differently in each run",
        _SEED_FIRST,
        _DRAWN,
        nature="random",
    ),
    "set": OriginRow(
        "order",
        "the order of this set differs between the runs, and the result depends on it",
        "Wrap it in sorted(...), or keep the first-seen order with dict.fromkeys(...).",
        "it is used here",
        nature="random",
    ),
    "listing": OriginRow(
        "order",
        "the folder is listed in a different order in each run, and the result depends on it",
        "Wrap the listing in sorted(...).",
        nature="random",
        calls="os.listdir.__wrapped__ os.scandir.__wrapped__",  # Bound before our own hook.
    ),
    "race": OriginRow(
        "order",
        "this gives results in the order in which they happen to finish",
        "Take them in the order of submission, as map() does.",
        nature="random",
        calls="concurrent.futures.as_completed multiprocessing.pool.Pool.imap_unordered",
    ),
    "clock": OriginRow(
        "data",
        "this reads the clock, and the result depends on it",
        "Use a fixed value, or a count of steps, in its place.",
        nature="reading",
        calls="""time.time time.time_ns time.perf_counter time.perf_counter_ns time.monotonic
            time.monotonic_ns time.process_time time.strftime time.localtime time.gmtime time.ctime
            datetime.datetime.now datetime.datetime.utcnow datetime.datetime.today
            datetime.date.today timeit.default_timer os.path.getmtime os.path.getctime""",
    ),
    "entropy": OriginRow(
        "generator",
        "this takes random bytes from the operating system, and the result depends on it",
        _SEED_FIRST,
        nature="reading",
        calls="""os.urandom uuid.uuid1 uuid.uuid4 random.SystemRandom random.SystemRandom.random
            secrets.randbits secrets.randbelow secrets.choice secrets.token_bytes
            secrets.token_hex secrets.token_urlsafe""",
    ),
    "identity": OriginRow(
        "data",
        "this uses the id of a process, host or object, and the result depends on it",
        _SEED_FIRST,
        nature="reading",
        calls="os.getpid os.getppid threading.get_ident builtins.id socket.gethostname",
    ),
    "hash": OriginRow(
        "data",
        "hash() of a string differs in each process, and the result depends on it",
        "Use zlib.crc32(text.encode()), or hashlib.",
        nature="reading",
        calls="builtins.hash",
    ),
    "operation": OriginRow(
        "operation",
        "{operation} gave different outputs for equal inputs",
        "Call torch.use_deterministic_algorithms(True): torch then picks a deterministic kernel,"
        " or says that there is none.",
        with_settings="{operation} gave different outputs for equal inputs",
    ),
    "autotuned": OriginRow(
        "operation",
        "{operation} gave different outputs for equal inputs, with cuDNN's autotuning on",
        "Set torch.backends.cudnn.benchmark = False: with it, each process picks its kernels by"
        " timing them. Call torch.use_deterministic_algorithms(True) too, which leaves it on.",
        with_settings="{operation} gave different outputs for equal inputs",
    ),
    "memory": OriginRow(
        "data",
        "this memory is read before all of it has been written",
        "Use zeros, or fill it before it is read.",
        "it is read here",
        calls="numpy.empty numpy.empty_like",
    ),
    "restart": OriginRow(
        "data",
        "after the resume this loop starts from its beginning, where the other run is further on",
        "Save checkpoints between epochs, or save the loader's position with torchdata's"
        " StatefulDataLoader.",
    ),
    "extra draw": OriginRow(
        "generator",
        "run {side} has an extra draw from {subject} here, which shifts every later draw",
        "Give this code a generator of its own, or put the state back after it, as"
        " torch.random.fork_rng() does.",
        "the shifted draw",
        nature="consequence",
        through_libraries=True,
        after_resume=OriginRow(
            "generator",
            "this draws different numbers after the resume, since {subject} was not restored",
            "Save {state} in the checkpoint, and put it back last of all.",
        ),
    ),
    "draw size": OriginRow(
        "generator",
        "this draws more numbers from {subject} in one run, which shifts later draws",
        "Give this code a generator of its own.",
        "the shifted draw",
        nature="consequence",
        through_libraries=True,
    ),
    "seed": OriginRow(
        "generator",
        "this gives {subject} a different seed or state in each run",
        _SEED_FIRST,
        _DRAWN,
        through_libraries=True,
    ),
    "lone seed": OriginRow(
        "generator",
        "only run {side} seeds or restores {subject} here",
        "Seed both runs at the same point.",
        _DRAWN,
        nature="consequence",
        through_libraries=True,
    ),
    "lone line": OriginRow(
        "operation",
        "only run {side} computes the value with this line",
        "Check the condition that leads here: it must be the same in both runs.",
        beside="the runs take different branches here",
        nature="consequence",
    ),
    "other operation": OriginRow(
        "operation",
        "this runs {operation} in run A, and {other} in B",
        "Check what chooses the operation: a condition, a dtype or a device must differ.",
        nature="consequence",
        after_resume=OriginRow(
            "weights",
            "{holder} starts afresh after the resume",
            "Save it in the checkpoint and load it, as with optimizer.load_state_dict(...).",
        ),
        with_settings="run A uses {operation}, and run B {other}",
    ),
    "other files": OriginRow("data", "the folder holds different files in each run", _SAME_FILES),
    "file": OriginRow(
        "data",
        "this loads different values in each run",
        _SAME_FILES,
        calls="""torch.load numpy.load numpy.loadtxt pickle.load json.load
            safetensors.torch.load_file""",
    ),
    "other file": OriginRow(
        "data", "this loads different values in each run, from another path", _SAME_FILES
    ),
    "input": OriginRow(
        "setting",
        "this reads arguments or variables that differ between the runs",
        "If that is not intended, give both runs the same arguments and environment.",
        nature="consequence",
        calls="""sys.argv os.environ os.getenv argparse.ArgumentParser.parse_args
            argparse.ArgumentParser.parse_known_args""",
    ),
    "unexplained": OriginRow(
        "data",
        "{operation} has a different value in each run",
        "Print what this line reads, in two runs: it may come from a thread, a file or C code.",
        after_resume=OriginRow(
            "data",
            "{operation} has a different value after the resume",
            "If it depends on state, such as a scheduler's or a loader's, save and load that too.",
        ),
    ),
}
