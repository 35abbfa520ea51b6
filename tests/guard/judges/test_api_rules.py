"""The API is never blocked, and is no way around the rules."""

from tests.support.programs import enforced, library, settings

TRAINING = library("""
    import torchguard

    def step(net):
        net(torch.randn(2, 4)).sum().backward()
        with torch.no_grad():
            net.weight -= net.weight.grad

    def seed_everything(seed):
        torchguard.seed(seed)

    class Trainer:
        def __init__(self):
            torchguard.seed(3)
            self.net = torch.nn.Linear(4, 1)

        def epoch(self):
            torchguard.seed(4)  # warned: global-reseed
            step(self.net)
""")


def test_a_seed_that_rewinds_the_stream_of_the_same_model(forked):
    main = enforced("""
        from training import Trainer, seed_everything, step
        import test_it

        for without_a_model in range(3):
            torchguard.seed(0)
            torch.rand(1)
        for trial in range(3):
            torchguard.seed(0)
            step(torch.nn.Linear(4, 1))
        for trial in range(3):
            trainer = Trainer()
            step(trainer.net)
        net = trainer.net
        seed_everything(5)
        step(net)
        seed_everything(5)
        for nothing_drawn in range(3):
            torchguard.seed(5)
        for epoch in range(3):
            torchguard.seed(epoch)
            step(net)
        for epoch in range(3):
            with torch.random.fork_rng():
                torchguard.seed(0)
                step(net)
            with torchguard.seeded(1):
                torchguard.seed(0)
                step(net)
        for epoch in range(3):
            test_it.test_step(net)
        for epoch in range(3):
            torchguard.seed(0)  # warned: global-reseed
            step(net)
        for epoch in range(3):
            seed_everything(6)  # warned: global-reseed
            step(net)
        for epoch in range(3):
            trainer.epoch()
    """)
    test = """
        import torchguard, training

        def test_step(net):
            torchguard.seed(0)
            training.step(net)
    """
    outcome = forked(main, {"training.py": TRAINING, "test_it.py": test}).check()
    assert "the model is still the same" in outcome.stderr


def test_set_flags_that_overrules_an_owners_pin(forked):
    main = enforced("""
        torchguard.set_flags(cudnn_deterministic=True, cudnn_enabled=True)
        import lib
        assert not cudnn.deterministic
        lib.harmless()
        lib.put_back()
        lib.listed()
        lib.seed_everything(1)
        lib.against_the_configuration()
        torchguard.set_flags(float32_matmul_precision="highest")
        lib.by_another_name()
        torchguard.set_flags(cudnn_benchmark=True)
    """)
    lib = library("""
        import torchguard
        torchguard.set_flags(cudnn_deterministic=False)  # warned: import-side-effect

        def harmless():
            torchguard.set_flags(cudnn_enabled=True)
            torchguard.set_flags(mkldnn_enabled=False)
            torchguard.set_flags(mkldnn_enabled=True)
            with torchguard.flags(cudnn_enabled=True):
                torchguard.set_flags(cudnn_enabled=False)
            torchguard.set_flags(cudnn_enabled=False)
            try:
                pass
            finally:
                torchguard.set_flags(cudnn_enabled=True)

        def put_back():
            torchguard.set_flags(cudnn_enabled=False)
            torchguard.set_flags(cudnn_enabled=True)

        def listed():
            torchguard.set_flags(cudnn_enabled=False)

        def seed_everything(seed):
            torchguard.seed(seed)
            torchguard.set_flags(cudnn_enabled=True)

        def against_the_configuration():
            torchguard.set_flags(cudnn_benchmark=True)  # warned: unscoped-flag

        def by_another_name():
            torchguard.set_flags(cuda_matmul_allow_tf32=True)  # warned: unscoped-flag
    """)
    config = settings('owners = ["lib:listed"]\nflags = { cudnn_benchmark = false }')
    outcome = forked(main, {"lib.py": lib, **config}).check()
    assert "overrules cudnn_deterministic=True, which main.py:6 has set" in outcome.stderr
    assert "which the configuration has set" in outcome.stderr
