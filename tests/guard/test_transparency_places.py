"""Findings and tracebacks point at the user's line, in compiled code too."""

import pytest

from tests.support.programs import WARN, enforced

COMPILED_MISTAKES = """
    def attribute(x):
        x = x.sin()
        cudnn.benchmark = True  # blocked: unscoped-flag
        return x.cos()

    def go_slow():
        torch.backends.mkldnn.deterministic = True  # blocked: unscoped-flag

    def inlined(x):
        go_slow()
        return x.cos()

    def in_the_graph(x):
        torch.backends.cuda.enable_flash_sdp(False)  # blocked: unscoped-flag
        return x.cos()

    def determinism(x):
        torch.use_deterministic_algorithms(True)  # blocked: unscoped-flag
        return x.cos()

    def after_a_break(x):
        x = x.sin()
        torch._dynamo.graph_break()
        torch.autograd.set_detect_anomaly(True)  # blocked: unscoped-flag
        return x.cos()

    def excused(x):
        torch.backends.mkldnn.enabled = False  # torchguard: ignore[unscoped-flag]
        return x.cos()

    # The last makes the dynamo of torch 2.5 import torch's test tools, which freeze the flags.
    for function in (excused, attribute, inlined, in_the_graph, determinism, after_a_break):
        try:
            torch.compile(function, backend="eager")(torch.ones(2))
        except Violation:
            print(function.__name__)
    print(
        cudnn.benchmark,
        torch.backends.mkldnn.deterministic,
        not torch.backends.cuda.flash_sdp_enabled(),
        torch.are_deterministic_algorithms_enabled(),
        torch.is_anomaly_enabled(),
    )
"""


def test_a_bare_write_in_compiled_code_is_blocked_at_its_line(forked):
    blocked = ["attribute", "inlined", "in_the_graph", "determinism", "after_a_break"]
    assert forked(enforced(COMPILED_MISTAKES)).check().stdout.split() == blocked + ["False"] * 5


def test_a_bare_write_in_compiled_code_happens_in_warn_mode(forked):
    main = enforced(COMPILED_MISTAKES.replace("# blocked", "# warned"))
    assert forked(main, env=WARN).check().stdout.split() == ["True"] * 5


@pytest.mark.parametrize(
    ("write", "frames_of_torch"),
    [
        ("torch.use_deterministic_algorithms(True)", 0),
        ("cudnn.benchmark = True", 0),
        ("torch.set_default_dtype(torch.float64)", 1),
    ],
)
def test_a_traceback_shows_nothing_of_the_guard(forked, write, frames_of_torch):
    main = enforced(f"""
        import traceback

        try:
            {write}  # blocked: unscoped-flag
        except Violation as violation:
            print(len(traceback.extract_tb(violation.__traceback__)))
    """)
    assert int(forked(main).check().stdout) == 1 + frames_of_torch
