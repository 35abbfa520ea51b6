"""A correct program cannot tell that the guard is there."""

from tests.support.programs import enforced

TRAINING = """
    import hashlib, random
    import torchguard.enforce
    import torch
    from torch import nn

    torchguard.seed(0)
    model = nn.Sequential(nn.Conv1d(1, 2, 3), nn.Dropout(), nn.Flatten(), nn.Linear(12, 1))
    optimizer = torch.optim.Adam(model.parameters())
    for batch in torch.utils.data.DataLoader(torch.randn(16, 1, 8), batch_size=4, shuffle=True):
        with torch.backends.mkldnn.flags(enabled=False), torch.autocast("cpu"):
            model(batch).float().square().mean().backward()
        optimizer.step()
    state = [p.tolist() for p in model.parameters()], torch.get_rng_state().tolist()
    print(hashlib.sha256(repr((state, random.getstate())).encode()).hexdigest())
"""


def test_training_is_the_same_bit_for_bit(forked):
    plain = forked(TRAINING, env={"TORCHGUARD_MODE": "off"}).check_unguarded()
    assert forked(TRAINING).check().stdout == plain.stdout != ""


def test_hooked_functions_pickle_copy_and_introspect_as_before(forked):
    main = enforced("""
        import copy, inspect, pickle

        for function in (
            torch.use_deterministic_algorithms,
            torch.set_default_device,
            torch.set_anomaly_enabled,
            torch._C._set_cudnn_enabled,
            cudnn.set_flags,
            cudnn.flags,
        ):
            assert pickle.loads(pickle.dumps(function)) is copy.deepcopy(function) is function
        assert "warn_only" in inspect.signature(torch.use_deterministic_algorithms).parameters

        @torch.jit.script
        def seeded_noise():
            torch.manual_seed(1)
            return torch.rand(1)

        assert seeded_noise() == seeded_noise()
    """)
    forked(main).check()


def test_reading_source_neither_repeats_nor_adds_a_warning(forked):
    main = enforced("""
        import warnings

        def warn():
            warnings.warn("only once")

        warnings.simplefilter("default")
        warn()
        torch.manual_seed(0)
        warn()
        pattern = "\\d"
    """)
    stderr = forked(main).check().stderr
    assert stderr.count("UserWarning: only once") == 1 and "<torchguard>" not in stderr
