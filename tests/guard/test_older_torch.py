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


def test_code_stays_compiled_while_every_operation_is_watched(forked):
    outcome = forked("""
        import torch
        from torchguard.torch_state.private import dispatch

        seen, uses = set(), []
        dispatch.on_every_operation(lambda op, args, named: seen.add(op) or op(*args, **named))

        def backend(graph, inputs):
            uses.append("made")
            return lambda *args: uses.append("run") or graph(*args)

        compiled = torch.compile(lambda x: x.sin(), backend=backend)
        x = torch.ones(3, requires_grad=True)
        compiled(x), compiled(x).sum()
        assert uses == ["made", "run", "run"] and torch.ops.aten.sum.default in seen
        torch.cond(x.sum() > 0, lambda x: x * 2, lambda x: x * 3, (x,)).sum().backward()
        assert x.grad.tolist() == [2, 2, 2]
    """)
    assert outcome.status == 0, outcome.stderr
