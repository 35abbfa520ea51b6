"""Seeding on every device, before and after CUDA starts."""

import pytest

from tests.gpu.programs import program


def test_seed_reproduces_before_and_after_cuda_starts(on_device):
    main = program("""
        torchguard.seed(7)
        assert not torch.cuda.is_initialized()
        first = draws()
        assert all(map(list.__ne__, first, draws()))
        torchguard.seed(7)
        assert draws() == first
        torchguard.seed(8)
        assert all(map(list.__ne__, first, draws()))
    """)
    on_device(main).check()


def test_seeded_leaves_running_streams_untouched(on_device):
    main = program("""
        torchguard.seed(0)
        preview = draws()
        torchguard.seed(7)
        first, second = draws(), draws()
        torchguard.seed(7)
        assert draws() == first
        with suppress(KeyError), torchguard.seeded(0):
            assert draws() == preview
            raise KeyError
        assert draws() == second
    """)
    on_device(main).check()


@pytest.mark.parametrize(
    "queued",
    [
        "torchguard.seed(7)",
        # The seed goes to the device that is current when CUDA starts, not when the block ends.
        "torch.manual_seed(7); torch.cuda.manual_seed(9)",
    ],
)
def test_cuda_may_start_inside_seeded(on_device, queued):
    main = program(f"""
        def draws_of(number):
            torchguard.seed(number)
            return draws()

        outer, inner = in_fork(lambda: (draws_of(1), draws_of(2)))
        {queued}
        untouched = in_fork(draws)
        with torchguard.seeded(3):
            pass
        with torchguard.seeded(1):
            with torchguard.seeded(2):
                assert not torch.cuda.is_initialized()
                assert draws() == inner
                torch.cuda.set_device(torch.cuda.device_count() - 1)
            assert draws() == outer
        assert draws() == untouched
    """)
    on_device(main).check()


@pytest.mark.parametrize("inside", ["pass", "draws()"])
def test_seeded_leaves_unseeded_devices_unseeded(on_device, inside):
    main = program(f"""
        def after_block():
            with torchguard.seeded(0):
                {inside}
            return draws()

        assert all(map(list.__ne__, in_fork(after_block), in_fork(after_block)))
    """)
    on_device(main).check()


CHECKPOINT = """
        def train():
            torchguard.seed(1)
            draws()
            return [state.tolist() for state in torch.cuda.get_rng_state_all()], draws()

        saved, resumed = in_fork(train)
        states = [torch.tensor(state, dtype=torch.uint8) for state in saved]
"""


def test_a_state_restored_behind_a_queued_seed_is_lost_and_reported(on_device):
    main = program(f"""{CHECKPOINT}
        torch.manual_seed(5)
        torch.cuda.set_rng_state(states[0])  # warned: lost-rng-state
        drawn = draws()
        assert drawn[0] != resumed[0]
        torchguard.seed(5)
        assert drawn == draws()
    """)
    on_device(main).check()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("pass", "pass"),
        ("torch.manual_seed(5); torch.cuda.init()", "pass"),
        ("with torchguard.seeded(5): pass", "pass"),
        ("pass", "with torchguard.seeded(5): draws()"),
    ],
)
def test_a_restored_state_that_survives_is_not_reported(on_device, before, after):
    main = program(f"""{CHECKPOINT}
        {before}
        torch.cuda.set_rng_state_all(states)
        {after}
        assert draws() == resumed
    """)
    on_device(main).check()


def test_the_record_says_which_devices_were_seeded(on_device, machine):
    last = len(machine.generations) - 1
    main = program(f"""
        torch.manual_seed(1)
        torch.cuda.manual_seed(2)
        torch.cuda.manual_seed_all(3)
        assert not torch.cuda.is_initialized()
        torch.cuda.init()
        torch.cuda.set_device({last})
        torch.cuda.manual_seed(4)
        assert [g.initial_seed() for g in torch.cuda.default_generators] == {[3] * last + [4]}
    """)
    seeds = [(event["seed"], event["devices"]) for event in on_device(main).check().events("seed")]
    assert seeds == [(1, "all"), (2, "cuda:current"), (3, "cuda"), (4, f"cuda:{last}")]


def test_a_blocked_seed_reaches_no_device(on_device):
    main = program("""
        with suppress(Violation):
            torch.cuda.manual_seed_all(3)  # blocked: partial-seed
        torch.cuda.init()
        with suppress(Violation):
            torch.cuda.manual_seed_all(3)  # blocked: partial-seed
        assert 3 not in [generator.initial_seed() for generator in torch.cuda.default_generators]
    """)
    on_device(main).check()


def test_each_gpu_in_use_is_judged_by_its_own_state(on_device):
    main = program("""
        class Previews:
            def rewinds(self):
                torch.manual_seed(0)  # warned: global-reseed

            def restores_the_cpu(self):
                state = torch.get_rng_state()
                torch.manual_seed(0)  # warned: global-reseed
                torch.set_rng_state(state)

            def forks_the_cpu(self):
                with torch.random.fork_rng(devices=[]):
                    torch.manual_seed(0)  # warned: global-reseed

            def forks_the_gpu_in_use(self):
                with torch.random.fork_rng(devices=[0]):
                    torch.manual_seed(0)

            def restores_the_gpu(self):
                state = torch.cuda.get_rng_state()
                try:
                    torch.cuda.manual_seed(0)
                    torch.rand(1, device="cuda")
                finally:
                    torch.cuda.set_rng_state(state)

            def restores_all(self):
                cpu, gpus = torch.get_rng_state(), torch.cuda.get_rng_state_all()
                torch.manual_seed(0)
                draws()
                torch.set_rng_state(cpu)
                torch.cuda.set_rng_state_all(gpus)

        for seed, name in enumerate(n for n in vars(Previews) if not n.startswith("_")):
            torch.manual_seed(seed + 1)
            noise = []
            for epoch in range(3):
                noise.append(torch.rand(8, device="cuda").tolist())
                getattr(Previews(), name)()
            assert (noise[1] == noise[2]) == (seed < 3), name
    """)
    outcome = on_device(main).check()
    assert outcome.stderr.count("[global-reseed]") == 3
    assert "put back only the CPU" in outcome.stderr


@pytest.mark.parametrize(
    "before_saving",
    [
        "torchguard.seed(7); draws()",
        "draws()",
        "torchguard.seed(7)",
        "torch.manual_seed(7); torch.cuda.manual_seed(9)",
        "torchguard.load_rng_state(earlier)",
    ],
)
def test_saved_streams_go_on_whether_or_not_cuda_has_started(on_device, before_saving):
    main = program(f"""
        def save():
            {before_saving}
            had_started = torch.cuda.is_initialized()
            saved = torchguard.rng_state()
            assert torch.cuda.is_initialized() == had_started
            return saved, draws()

        earlier = in_fork(lambda: (draws(), torchguard.rng_state())[1])
        saved, expected = in_fork(save)
        torchguard.seed(1)
        torch.cuda.manual_seed(2)
        torchguard.load_rng_state(saved)
        with torchguard.seeded(3):
            torchguard.load_rng_state(torchguard.rng_state())
        assert not torch.cuda.is_initialized()
        assert draws() == expected
        torchguard.load_rng_state(saved)
        assert draws() == expected
    """)
    outcome = on_device(main).check()
    assert "unknown" not in {seed["right"] for seed in outcome.events("seed")}


def test_a_seed_after_a_load_holds_and_a_queued_state_is_saved(on_device):
    main = program("""
        def run():
            torchguard.seed(7)
            first = draws()
            states = [state.tolist() for state in torch.cuda.get_rng_state_all()]
            return first, torchguard.rng_state(), states, draws()

        def restore_by_hand():
            torch.cuda.set_rng_state_all([torch.tensor(s, dtype=torch.uint8) for s in states])
            return torchguard.rng_state()

        first, saved, states, second = in_fork(run)
        by_hand = in_fork(restore_by_hand)
        assert in_fork(lambda: (torchguard.load_rng_state(by_hand), draws())[1]) == second
        torchguard.load_rng_state(saved)
        torchguard.seed(7)
        assert draws() == first
    """)
    on_device(main).check()


def test_a_state_from_another_number_of_devices_is_refused(on_device):
    main = program("""
        from unittest import mock

        saved, count = torchguard.rng_state(), torch.cuda.device_count()
        torchguard.seed(7)
        with mock.patch("torch.cuda.device_count", return_value=count + 1):
            try:
                torchguard.load_rng_state(saved)
            except ValueError as error:
                print(str(error).replace(f"was {count} ", "was N "))
        assert torch.initial_seed() == 7 and not torch.cuda.is_initialized()
    """)
    assert "the number of cuda devices was N when" in on_device(main).check().stdout


def test_a_random_seed_for_the_gpus_is_seen(on_device):
    main = program("""
        lines = [
            "import torch",
            "def aside():",
            "    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):",
            "        torch.cuda.seed()",
            "def shuffle():",
            "    torch.cuda.seed_all()  #" + " warned: global-reseed",
        ]
        with open("noise.py", "w") as file:
            print(*lines, sep=chr(10), file=file)
        import noise

        torchguard.seed(7)
        draws()
        noise.aside()
        noise.shuffle()
        torch.cuda.seed()
        print(torch.cuda.initial_seed())
    """)
    outcome = on_device(main).check()
    assert "torch.cuda.seed_all() gives every GPU a random seed" in outcome.stderr
    seeds = outcome.events("seed")
    assert [seed["devices"] for seed in seeds] == ["all", "cuda:0", "cuda", "cuda:0"]
    assert (seeds[-1]["seed"], seeds[-1]["right"]) == (int(outcome.stdout), "owner")
