"""`partial-seed`, and seeds under `import-side-effect`."""

import pytest

from tests.runtime.programs import enforced, library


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
