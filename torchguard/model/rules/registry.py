"""The rule registry. The longer texts are in explanations.toml."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from torchguard.model.errors import ConfigError, unknown


@dataclass(frozen=True)
class Rule:
    id: str
    static: Literal["default", "strict"] | None
    runtime: Literal["block", "warn"] | None
    summary: str


# fmt: off
RULES = {rule.id: rule for rule in (
    Rule("frozen-flag", "default", "block",
         "An assignment that torch refuses because its flags are frozen"),
    Rule("unscoped-flag", "default", "block",
         "A switch changed by code that does not own it, and not put back"),
    Rule("import-side-effect", "default", "block",
         "A switch, grad mode or a global seed changed by importing a module"),
    Rule("flags-disables-backend", "default", "block",
         "A flags() call without `enabled`, which turns the back end off"),
    Rule("dataclass-default", "default", None,
         "A dataclass default of unhashable type, which Python 3.11+ refuses"),
    Rule("partial-seed", "default", "block",
         "CUDA seeded while the CPU stays unseeded"),
    Rule("unknown-flag", "default", "block",
         "An assignment that looks like a change of a switch, and changes none"),
    Rule("flags-resets-others", "strict", "warn",
         "A flags() call that resets switches which it was not given"),
    Rule("inert-context", "default", None,
         "A context manager of torch that has no effect"),
    Rule("tf32-api-mix", "default", "warn",
         "`allow_tf32` used together with `fp32_precision`, so that torch raises"),
    Rule("shared-default", "default", None,
         "A tensor, generator or module as a default, which every instance shares"),
    Rule("global-reseed", "default", "warn",
         "The global random stream rewound, so that later draws repeat"),
    Rule("missing-generator", "strict", "warn",
         "Shuffling or splitting without a generator of its own"),
    Rule("leaked-flag", None, "warn",
         "A switch that a test, or a scope taken on trust, left changed"),
    Rule("duplicate-stream", None, "warn",
         "Loader workers, epochs or ranks that start from the same random state"),
    Rule("missing-set-epoch", None, "warn",
         "A shuffling DistributedSampler iterated again at the same epoch"),
    Rule("rank-split", None, "warn",
         "random_split giving different splits on different ranks"),
    Rule("spawn-resets-flags", None, "warn",
         "A spawned child running with other switches than its parent had set"),
    Rule("lost-rng-state", None, "warn",
         "A CUDA generator state restored before CUDA starts, which a queued seed overwrites"),
    Rule("unused-ignore", "strict", None,
         "A `# torchguard: ignore` comment that silences nothing"),
)}
# fmt: on


def known_rules(ids: Iterable[str]) -> frozenset[str]:
    """`ids` as a set; raises ConfigError for one that is no rule."""
    rules = frozenset(ids)
    for rule in sorted(rules - RULES.keys(), key=str):
        raise ConfigError(unknown("rule", rule, RULES))
    return rules
