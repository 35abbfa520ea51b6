"""CUDA does not survive a fork, so the guard must neither start it nor ask it in a child."""

from tests.gpu.programs import program


def test_the_guard_does_not_start_cuda_so_a_fork_can(on_device):
    main = program("""
        torchguard.seed(7)
        torchguard.set_flags(cudnn_benchmark=True, float32_matmul_precision="high")
        torchguard.generator("split")
        with torchguard.seeded(0), torchguard.flags(default_device="cuda"):
            pass
        with suppress(Violation):
            torch.set_default_device("cuda")  # blocked: unscoped-flag
        list(torch.utils.data.DataLoader(range(4), shuffle=True))
        assert not torch.cuda.is_initialized()

        def child():
            drawn = draws()  # Raises if the parent has as much as woken the driver.
            with suppress(Violation):
                cudnn.enabled = False  # blocked: unscoped-flag
            return drawn, cudnn.enabled

        assert in_fork(child) == (draws(), True)
    """)
    on_device(main).check()


def test_a_fork_after_cuda_started_is_still_guarded(on_device):
    main = program("""
        torchguard.seed(7)
        first, second = draws(), draws()
        torchguard.seed(7)
        draws()

        def child():
            torchguard.seed(1)
            with torchguard.seeded(2):
                inside = torch.initial_seed()
            with suppress(Violation):
                cudnn.enabled = False  # blocked: unscoped-flag
            return inside, torch.initial_seed(), cudnn.enabled

        assert in_fork(child) == (2, 1, True)
        loader = torch.utils.data.DataLoader(
            range(4), batch_size=None, num_workers=2, multiprocessing_context="fork"
        )
        assert list(loader) == [0, 1, 2, 3]
        assert draws() == second
    """)
    on_device(main).check()
