"""The rules about the global seeds."""

import pytest

from tests.support.programs import INSTALLED, enforced, library


@pytest.mark.parametrize("call", ["manual_seed", "manual_seed_all", "random.manual_seed"])
def test_seeding_only_cuda_is_blocked_before_it_is_queued(forked, call):
    main = enforced(f"""
        with suppress(Violation):
            torch.cuda.{call}(3)  # blocked: partial-seed
        assert not any(torch.cuda._lazy_seed_tracker.get_calls())
    """)
    forked(main).check()


@pytest.mark.parametrize(
    "main",
    [
        enforced("import lib\ntorch.manual_seed(2**63)\nlib.gpus(1)"),
        "import torch; torch.manual_seed(1)\n" + enforced("import lib\nlib.gpus(1)"),
        enforced("import lib\ntorchguard.seed(1)\nlib.gpus(1)"),
        enforced("torch.cuda.manual_seed(1)\ntorch.random.manual_seed(1)"),
        enforced("import lib\nwith torch.random.fork_rng():\n    lib.gpus(1)"),
        enforced("torch.seed()"),
    ],
)
def test_seeding_cuda_beside_the_cpu_is_fine(forked, main):
    forked(main, {"lib.py": library("def gpus(n):\n    torch.cuda.manual_seed_all(n)")}).check()


def test_an_import_must_not_seed(forked):
    files = {
        "direct.py": library("torch.manual_seed(5)  # blocked: import-side-effect"),
        "utils.py": library("def set_seed(n):\n    torch.manual_seed(n)"),
        "helped.py": "import utils\nutils.set_seed(5)  # blocked: import-side-effect",
        "tidy.py": library("""
            import torchguard
            with torch.random.fork_rng():
                torch.manual_seed(5)
            with torchguard.seeded(5):
                torch.manual_seed(6)
            state = torch.get_rng_state()
            try:
                torch.manual_seed(7)
            finally:
                torch.set_rng_state(state)
            torch.Generator().manual_seed(5)
        """),
    }
    main = enforced("""
        torch.manual_seed(100)
        with suppress(Violation):
            import direct
        with suppress(Violation):
            import helped
        import tidy
        assert torch.initial_seed() == 100
    """)
    forked(main, files).check()


def test_a_seed_a_step_does_not_grow_the_record(forked):
    outcome = forked(enforced("for step in range(300):\n    torch.manual_seed(step)")).check()
    assert len(outcome.events("seed")) < 20


def test_the_same_seed_again_after_draws(forked):
    main = enforced("""
        import unittest

        def set_seed(seed):
            torch.manual_seed(seed)
            torch.cuda.manual_seed_all(seed)

        class Case(unittest.TestCase):
            def test(self):
                torch.manual_seed(0)

        for epoch in range(2):
            torch.rand(1)
            set_seed(0)  # warned: global-reseed
            torch.rand(1)
            torch.manual_seed(epoch)
            torch.manual_seed(5)
            torch.rand(1)
            with torch.random.fork_rng():
                torch.manual_seed(0)
            with torchguard.seeded(0):
                torch.rand(1)
            torch.set_rng_state(torch.get_rng_state())
            Case("test").run()
    """)
    forked(main).check()


def test_after_torchguard_seed_only_owners_reseed(forked):
    lib = library("""
        def preview():
            torch.manual_seed(0)  # blocked: global-reseed

        class Loop:
            base = 10

            def start(self, number):
                torch.manual_seed(self.base + number)

            def resume(self, saved):
                torch.manual_seed(saved["seed"])

        def init_worker(_):
            torch.manual_seed(torch.initial_seed() // 2)
    """)
    main = enforced("""
        import lib

        torchguard.seed(7)
        with suppress(Violation):
            lib.preview()
        assert torch.initial_seed() == 7
        lib.Loop().start(1)
        lib.Loop().resume({"seed": 3})
        torch.manual_seed(8)
        list(torch.utils.data.DataLoader([1], num_workers=1, worker_init_fn=lib.init_worker))
    """)
    forked(main, {"lib.py": lib}).check()


def test_installed_code_that_replaces_the_seed(forked):
    trainer = library("""
        def set_seed(seed):
            torch.manual_seed(seed)

        class Trainer:
            def __init__(self, seed):
                set_seed(seed)  # warned: global-reseed

            def again(self, seed):
                set_seed(seed)

            def step(self):
                number = torch.seed() % 1000  # warned: global-reseed
                torch.manual_seed(number)
    """)
    main = INSTALLED + enforced("""
        from trainer import Trainer, set_seed

        Trainer.again(None, 1)
        set_seed(7)
        Trainer.again(None, 7)
        Trainer(42).step()
    """)
    findings = forked(main, {"site-packages/trainer.py": trainer}).check().findings
    assert any("seed 7 with 42" in finding.message for finding in findings)


def test_a_cuda_state_restored_behind_a_queued_seed(forked):
    main = enforced("""
        state = torch.zeros(16, dtype=torch.uint8)
        torch.cuda.set_rng_state(state)
        torch.manual_seed(1)
        torch.cuda.set_rng_state_all([state])  # warned: lost-rng-state
    """)
    forked(main).check()
