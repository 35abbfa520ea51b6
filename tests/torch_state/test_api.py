"""The Python API. These tests restore what they change, or run in a process of their own."""

import asyncio
import pickle
import random

import numpy as np
import pytest
import torch
from torch.backends import cudnn

import torchguard
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.torch_state import access


def everything():
    return {name: access.read(switch) for name, switch in SWITCHES.items()}


def draws():
    return random.random(), np.random.rand(), torch.rand(1).item()


@pytest.fixture(autouse=True)
def leaves_no_trace():
    before = everything()
    yield
    assert everything() == before


def test_flags_changes_only_what_it_is_given_and_restores_on_an_exception():
    before = everything()
    with pytest.raises(KeyError), torchguard.flags(cudnn_benchmark=True, default_dtype="float64"):
        assert everything() == before | {"cudnn_benchmark": True, "default_dtype": "float64"}
        raise KeyError


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"cudnn_benchmrk": True}, 'did you mean "cudnn_benchmark"'),
        ({"float32_matmul_precision": "hihg"}, 'did you mean "high"'),
        ({"cudnn_enabled": 0}, "must be one of False, True"),
        ({"default_dtype": torch.int64}, "torch.float64"),
        ({"default_device": "gpu"}, "torch refuses default_device='gpu'"),
        ({"cudnn_conv_fp32_precision": "bf16"}, "must be one of"),
    ],
)
def test_one_bad_value_changes_nothing(given, words):
    with pytest.raises(ValueError, match=words):
        torchguard.set_flags(cudnn_deterministic=True, **given)
    with pytest.raises(ValueError, match=words), torchguard.flags(math_sdp=False, **given):
        pass


def test_a_switch_that_this_build_lacks_is_accepted():
    with torchguard.flags(cudnn_benchmark_limit=3):
        assert cudnn.benchmark_limit == (3 if cudnn.is_available() else None)


def test_default_device_leaves_no_mode_behind():
    with torchguard.flags(default_device=torch.device("meta")):
        assert torch.ones(1).is_meta
    assert not torch.overrides._get_current_function_mode_stack()


def test_flags_decorates_functions_and_coroutines():
    scope = torchguard.flags(cudnn_benchmark=True)

    @scope
    def recurse(depth):
        return recurse(depth - 1) if depth else cudnn.benchmark

    @scope
    async def wait():
        await asyncio.sleep(0)
        return cudnn.benchmark

    assert recurse(2) and asyncio.run(wait()) and recurse.__name__ == "recurse"
    with pytest.raises(TypeError, match='use "with"'):
        scope(lambda: (yield))


def test_seeded_gives_the_streams_of_seed_and_leaves_the_callers():
    with torchguard.seeded(99):
        assert torchguard.seed(np.int64(7)) == 7
        first, second = draws(), draws()
        torchguard.seed(7)
        queued = list(torch.cuda._lazy_seed_tracker.get_calls())
        assert draws() == first
        with torchguard.seeded(7):
            assert draws() == first
        assert draws() == second
        assert torch.cuda._lazy_seed_tracker.get_calls() == queued


def test_generators_depend_on_seed_and_name_and_on_rank_only_if_asked(monkeypatch):
    def stream(seed, name, rank, per_rank=False):
        monkeypatch.setenv("RANK", str(rank))
        with torchguard.seeded(seed, per_rank=True):
            assert torch.initial_seed() == seed + rank
            return torchguard.generator(name, per_rank=per_rank).initial_seed()

    assert stream(1, "a", 0) == stream(1, "a", 1)
    others = [(1, "a", 0), (2, "a", 0), (1, "b", 0), (1, "a", 0, True), (1, "a", 1, True)]
    assert len({stream(*arguments) for arguments in others}) == len(others)


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "7", True, None])
def test_a_bad_seed_changes_no_stream(seed):
    state = random.getstate()
    with pytest.raises((TypeError, ValueError), match="a seed must be"):
        torchguard.seed(seed)
    assert random.getstate() == state


def test_allow_refuses_an_unknown_rule():
    with pytest.raises(ValueError, match='did you mean "unscoped-flag"'):
        torchguard.allow("unscoped_flag")


def test_a_violation_keeps_its_rule_when_pickled_or_rebuilt_from_text():
    violation = torchguard.Violation("no", "partial-seed")
    assert pickle.loads(pickle.dumps(violation)).rule == "partial-seed"
    assert torchguard.Violation("Caught: a.py:1: no  [frozen-flag]\n  fix").rule == "frozen-flag"


def test_flags_works_while_frozen_and_reaches_the_compiler(forked):
    outcome = forked("""
        import torch, torchguard

        torch.backends.disable_global_flags()
        with torchguard.flags(cudnn_allow_tf32=False, deterministic_algorithms="warn"):
            import torch._inductor.config as config
            assert getattr(config, "deterministic", True)
            assert torch.get_deterministic_debug_mode() == 1
            assert not torch.backends.cudnn.allow_tf32 and torch.backends.flags_frozen()
        assert not getattr(config, "deterministic", False) and torch.backends.cudnn.allow_tf32
    """)
    assert outcome.status == 0, outcome.stderr


def test_precision_is_restored_after_any_history(forked):
    """Each history runs in a fork, because torch's starting state cannot be written back."""
    outcome = forked("""
        import os, random
        import torchguard
        from torchguard.model.pytorch.catalogue import SWITCHES
        from torchguard.torch_state import access, precision

        views = [switch for switch in SWITCHES.values() if precision.covers(switch)]
        views = list(filter(access.exists, views))

        def trial(dice):
            def pick(most):
                chosen = dice.sample(views, dice.randint(0, min(most, len(views))))
                return {switch: dice.choice(switch.choices) for switch in chosen}

            for switch, value in pick(5).items():
                access.write(switch, value)
            before = list(map(access.read, views))
            with torchguard.flags(**{switch.name: value for switch, value in pick(3).items()}):
                pass
            return list(map(access.read, views)) == before

        wrong = []
        for seed in range(300):
            if (child := os.fork()) == 0:
                os._exit(not trial(random.Random(seed)))
            wrong += [seed] * bool(os.waitpid(child, 0)[1])
        assert not wrong, wrong
    """)
    assert outcome.status == 0, outcome.stderr


def test_mypy_rejects_a_misspelt_keyword_and_a_bad_value(project):
    program = """
        import torchguard

        @torchguard.flags(cudnn_benchmark=True)
        def step(n: int) -> int: return n

        torchguard.set_flags(cudnn_benchmrk=True)
        torchguard.flags(float32_matmul_precision="fastest")
        step("1")
    """
    options = "[mypy]\n[mypy-torch.*]\nfollow_imports = skip\nfollow_imports_for_stubs = true\n"
    done = project.write({"use.py": program, "mypy.ini": options}).run("mypy", "use.py")
    errors = [line.split(":")[1] for line in done.stdout.splitlines() if ": error:" in line]
    assert errors == ["6", "7", "8"], done.stdout
