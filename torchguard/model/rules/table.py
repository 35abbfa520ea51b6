"""Written by tools/generate.py from texts/, which take too long to parse at start-up."""

from typing import Final

ROWS: Final = (
    ('conflicting-flags', 'default', 'warn', 'Deterministic cuDNN asked for, and autotuning left on'),
    ('dataclass-default', 'default', None, 'A dataclass default of unhashable type, which Python 3.11+ refuses'),
    ('duplicate-stream', None, 'warn', 'Loader workers, epochs or ranks that start from the same random state'),
    ('flags-disables-backend', 'default', 'block', 'A flags() call without `enabled`, which turns the back end off'),
    ('flags-resets-others', 'strict', 'warn', 'A flags() call that resets flags which it was not given'),
    ('frozen-flag', 'default', 'block', 'An assignment that torch refuses because its flags are frozen'),
    ('global-reseed', 'default', 'warn', 'The global generator rewound, so that later draws repeat'),
    ('import-side-effect', 'default', 'block', 'A flag, a mode or a global seed changed by importing a module'),
    ('inert-context', 'default', None, 'A context manager of torch that has no effect'),
    ('late-seed', None, 'warn', 'Weights that were drawn before the program first seeded, and are then trained'),
    ('leaked-flag', None, 'warn', 'A flag left changed by a test, or by code that seemed to restore it'),
    ('leaked-mode', 'default', 'pytest', 'Gradients turned off, or autocast entered, and not put back'),
    ('lost-rng-state', None, 'warn', 'A CUDA generator state restored before CUDA starts, which a queued seed overwrites'),
    ('missing-generator', 'strict', 'warn', 'Shuffling or splitting without a generator of its own'),
    ('missing-set-epoch', None, 'warn', 'A shuffling DistributedSampler iterated again at the same epoch'),
    ('partial-seed', 'default', 'block', 'A GPU seeded while the CPU stays unseeded'),
    ('rank-split', None, 'warn', 'random_split giving different splits on different ranks'),
    ('rng-in-backward', None, 'warn', 'A backward pass that draws new random numbers, so that gradients are wrong'),
    ('shared-default', 'default', None, 'A tensor, generator or module as a default, which every instance shares'),
    ('spawn-resets-flags', None, 'warn', 'A spawned child running with other flags than its parent had set'),
    ('tf32-api-mix', 'default', 'warn', '`allow_tf32` used together with `fp32_precision`, so that torch raises'),
    ('unknown-flag', 'default', 'block', 'An assignment that looks like a change of a flag, and changes none'),
    ('unscoped-flag', 'default', 'block', 'A flag changed by code that does not own it, and not put back'),
    ('unseeded-generator', None, 'warn', 'A program that seeds, and trains on numbers from a generator that no seed reached'),
    ('unstable-seed', 'default', None, 'A seed that does not hold'),
    ('unused-ignore', 'strict', None, 'A `# torchguard: ignore` comment that silences nothing'),
)
