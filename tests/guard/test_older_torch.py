"""What only older releases of torch can get wrong. It holds on the newest too."""

from tests.support.programs import enforced


def test_a_scope_of_allow_tf32_gives_back_medium(forked):
    main = enforced("""
        torchguard.set_flags(float32_matmul_precision="medium")
        with torchguard.flags(cuda_matmul_allow_tf32=False):
            assert not torch.backends.cuda.matmul.allow_tf32
        assert torch.get_float32_matmul_precision() == "medium"
    """)
    assert forked(main).check().stderr == ""


def test_a_switch_that_this_torch_ignores_is_neither_blocked_nor_reported(forked):
    main = """
        import torch
        del torch._C._set_mkldnn_deterministic
        del type(torch.backends.mkldnn).deterministic
        torch.backends.mkldnn.deterministic = False
        import torchguard.enforce
        torch.backends.mkldnn.deterministic = True
        assert torchguard.state()["switches"] == {}
    """
    assert forked(main).check().stderr == ""


def test_manual_seed_is_hooked_beneath_itself(forked):
    main = """
        import inspect, torch
        from torch import manual_seed
        before = manual_seed.__doc__, inspect.signature(manual_seed), inspect.getsource(manual_seed)
        import torchguard.enforce
        assert torch.manual_seed is torch.random.manual_seed is manual_seed
        after = manual_seed.__doc__, inspect.signature(manual_seed), inspect.getsource(manual_seed)
        assert before == after
        assert manual_seed(seed=5) is torch.default_generator
        assert [seed["seed"] for seed in torchguard.state()["seeds"]] == [5]
    """
    forked(main).check()
