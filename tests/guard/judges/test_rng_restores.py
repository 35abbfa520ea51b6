"""Reseeds are judged by what becomes of the RNG states, and of the models."""

import pytest

from tests.support.programs import enforced, library

HOOKED = """
    def same_block():
        state = torch.get_rng_state()
        torch.rand(1)
        torch.manual_seed(0)
        torch.rand(3)
        torch.set_rng_state(state)

    def forked_loop():
        with torch.random.fork_rng():
            for _ in range(3):
                torch.manual_seed(0)
                torch.rand(3)

    def far_away():
        held = [torch.random.get_rng_state()]
        bare()
        (lambda: (lambda: torch.random.set_rng_state(held.pop()))())()

    def saved_once():
        state = torch.get_rng_state()
        for _ in range(2):
            torch.manual_seed(0)
            torch.rand(3)
            torch.set_rng_state(state)

    def bare():
        torch.manual_seed(0)
        torch.rand(3)

    WAYS = [same_block, forked_loop, far_away, saved_once]
"""
UNSEEN = """
    from snapshots import Snapshot

    def with_snapshot():
        snapshot = Snapshot()
        torch.manual_seed(0)
        torch.rand(3)
        snapshot.restore()

    WAYS = [with_snapshot]
"""
SNAPSHOTS = """
    class Snapshot:
        def __init__(self):
            self.state = torch.default_generator.get_state()

        def restore(self):
            torch.default_generator.set_state(self.state)
"""


@pytest.mark.parametrize("ways", [HOOKED, UNSEEN], ids=["hooked", "unseen"])
@pytest.mark.parametrize("start", ["torchguard.seed(7)", "torch.manual_seed(0)"])
def test_a_state_that_was_put_back_is_no_finding(forked, ways, start):
    main = enforced(f"""
        import lib

        {start}
        for way in lib.WAYS * 3:
            torch.rand(1)
            way()
    """)
    outcome = forked(main, {"lib.py": library(ways), "snapshots.py": library(SNAPSHOTS)}).check()
    assert outcome.stderr == ""


@pytest.mark.parametrize("end", ["pass", "os._exit(0)"])
def test_a_saved_state_that_is_not_put_back_only_warns(forked, end):
    lib = library("""
        def forgets():
            state = torch.get_rng_state()
            torch.manual_seed(0)  # warned: global-reseed
            with torch.random.fork_rng():
                torch.rand(1)

        def plain():
            torch.manual_seed(0)  # blocked: global-reseed
    """)
    main = enforced(f"""
        import lib, os

        torchguard.seed(7)
        with torch.random.fork_rng():
            torch.rand(1)
        with suppress(Violation):
            lib.plain()
        lib.forgets()
        torch.manual_seed(7)
        {end}
    """)
    outcome = forked(main, {"lib.py": lib}).check()
    assert ("[global-reseed]" in outcome.stderr) == (end == "pass")


def test_a_new_trial_has_a_new_model(forked):
    main = enforced("""
        import copy, weakref
        from torch import nn

        def train(net):
            net(torch.randn(2, 2)).sum().backward()
            with torch.no_grad():
                net.weight -= net.weight.grad

        ensemble, base = [], nn.Linear(2, 1)
        for trial in range(5):
            torch.manual_seed(1)
            ensemble.append(nn.Linear(2, 1))
            train(ensemble[-1])
        for trial in range(5):
            ensemble.append(copy.deepcopy(base))
            for epoch in range(2):
                torch.manual_seed(epoch)
                train(ensemble[-1])
        for epoch in range(2):
            torch.manual_seed(1)  # warned: global-reseed
            nn.MSELoss()
            train(base)
        for epoch in range(5):
            torch.manual_seed(1)  # warned: global-reseed
            train(base)
            copy.deepcopy(base).eval()

        torch.utils.swap_tensors(ensemble[0].bias, ensemble[1].bias)
        last = weakref.ref(ensemble.pop())
        assert last() is None
    """)
    forked(main).check()


ENDED_SCOPES = {
    "seeded": "with torchguard.seeded(1): pass",
    "nested": "with torchguard.seeded(1), torchguard.seeded(2): lib.rewind()",
    "fork_rng": "with torch.random.fork_rng(): lib.rewind()",
    "read in seeded": "with torchguard.seeded(1): kept = torch.get_rng_state()",
    "read in fork_rng": "with torch.random.fork_rng(): kept = torch.get_rng_state()",
    "by hand": "lib.by_hand()",
}


@pytest.mark.parametrize("scope", ENDED_SCOPES)
def test_a_scope_that_has_ended_is_no_save(forked, scope):
    lib = library("""
        def rewind():
            torch.manual_seed(5)  # blocked: global-reseed

        def by_hand():
            state = torch.get_rng_state()
            rewind()
            torch.set_rng_state(state.clone())
            torch.manual_seed(6)
            torch.set_rng_state(state)
    """)
    main = enforced(f"""
        import lib

        torchguard.seed(7)
        {ENDED_SCOPES[scope]}
        with suppress(Violation):
            lib.rewind()
        assert torch.initial_seed() == 7
    """)
    forked(main, {"lib.py": lib}).check()


def test_the_guard_needs_no_trace_function_and_leaves_a_debuggers_alone(forked):
    main = enforced("""
        import sys, lib

        sys.settrace(tracer := lambda *event: tracer)
        torchguard.seed(7)
        with suppress(Violation):
            lib.rewind()
        assert sys.gettrace() is tracer
    """)
    lib = library("def rewind():\n    torch.manual_seed(5)  # blocked: global-reseed")
    forked(main, {"lib.py": lib}).check()
