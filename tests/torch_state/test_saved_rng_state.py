"""`rng_state` and `load_rng_state`. tests/gpu has the devices."""

import json
import socket

import pytest

from tests.support.programs import enforced, library

TRAINING = """
import os, random, numpy, torch.distributed as dist
from torch.utils.data import DataLoader

def train(rank, ranks, name, steps, resumes):
    if ranks > 1:
        dist.init_process_group("gloo", f"file://{os.getcwd()}/{name}", rank=rank, world_size=ranks)
    torchguard.seed(99 if resumes else 7, per_rank=True)
    model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    order = torchguard.generator("order", per_rank=True)
    wrapped = torch.nn.parallel.DistributedDataParallel(model) if ranks > 1 else model
    if resumes:
        saved = torch.load(f"half-{rank}.pt", weights_only=True, map_location="cpu")
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        if resumes == "exactly":
            torchguard.load_rng_state(saved["rng"])
    noise = torchguard.generator("noise", per_rank=True)
    loader = DataLoader(torch.arange(48.0).view(12, 4) / 48, 4, shuffle=True, generator=order)
    for _ in range(steps // len(loader)):
        for batch in loader:
            # An odd number of gaussians leaves one cached in `random` and in numpy.
            shift = random.gauss(0, 1) + numpy.random.randn() + torch.randn(1, generator=noise)
            optimizer.zero_grad()
            wrapped(batch + shift).square().mean().backward()
            optimizer.step()
    states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({**states, "rng": torchguard.rng_state()}, f"{name}-{rank}.pt")

def run(*arguments):
    torch.multiprocessing.start_processes(train, (RANKS, *arguments), RANKS, start_method="fork")
    ends = [torch.load(f"{arguments[0]}-{rank}.pt") for rank in range(RANKS)]
    return [([p.tolist() for p in end["model"].values()], end["rng"]) for end in ends]

import torch._dynamo  # An optimizer imports it: once here, and not in each child.
whole = run("whole", 6, None)
run("half", 3, None)
assert run("resumed", 3, "exactly") == whole
assert run("careless", 3, "weights only")[0][0] != whole[0][0]
"""


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_resumed_run_equals_an_unbroken_one(forked, ranks):
    loopback = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    forked(enforced(f"RANKS = {ranks}\n{TRAINING}"), env=loopback).check()


@pytest.mark.parametrize("weak_references", [True, False])
def test_named_generators(forked, weak_references):
    main = f"""
        import io, torch, torchguard, weakref
        from torchguard import generator, load_rng_state, rng_state

        def draw(source):
            return torch.rand(3, generator=source).tolist()

        def refuse(target):
            raise TypeError("as older releases of torch do")

        generator("warm-up")
        if not {weak_references}:
            weakref.ref = refuse
        torchguard.seed(7)
        start, later = draw(generator("train")), draw(generator("later"))
        older, newer = generator("train"), generator("train")
        assert type(newer) is torch.Generator and draw(newer) == start
        for number in range(200):
            generator("train"), generator(str(number))
        file = io.BytesIO()
        torch.save(rng_state(), file)
        file.seek(0)
        saved = torch.load(file, weights_only=True, map_location="meta")
        assert list(saved["streams"]["generators"]) == ["train"]
        expected = draw(newer)

        torchguard.seed(8)
        with torch.device("meta"):
            load_rng_state(saved)
        assert (draw(newer), draw(older)) == (expected, start)
        assert (draw(generator("train")), draw(generator("later"))) == (start, later)

        del older, newer
        load_rng_state(saved)
        assert rng_state() == saved
        assert draw(generator("train")) == expected
        assert draw(generator("train")) == start
    """
    forked(main).check_unguarded()


def test_a_bad_value_is_refused_before_anything_changes(forked):
    main = """
        import copy, json, numpy, torch, torchguard

        kept = torchguard.generator("train")
        good = torchguard.rng_state()

        def edited(key, value):
            return {**good, "streams": {**good["streams"], key: value}}

        def refusal(value):
            before = torchguard.rng_state()
            try:
                torchguard.load_rng_state(value)
            except ValueError as error:
                assert torchguard.rng_state() == before
                return str(error)

        torchguard.seed(7)
        torch.rand(1, generator=kept)
        text = good["streams"]["torch"]
        for value, words in [
            (None, "not NoneType"),
            (torch.get_rng_state(), "not Tensor"),
            ({"rng": good}, "lacks version, checksum, streams"),
            ({"version": 2}, "has version 2"),
            ({**good, "version": "1"}, "damaged"),
            (edited("torch", text[:-2]), "damaged"),
            (edited("torch", text[:99] + "01"[text[99] == "0"] + text[100:]), "damaged"),
            (edited("numpy", torch.zeros(1)), "damaged"),
            (edited("generators", {}), "damaged"),
        ]:
            assert words in refusal(value), words
        assert refusal(json.loads(json.dumps(good))) is None
        torchguard.seed(7)
        numpy.random.set_bit_generator(numpy.random.PCG64(1))
        assert "does not accept it" in refusal(good)
        saved, expected = torchguard.rng_state(), numpy.random.rand()
        assert refusal(saved) is None and numpy.random.rand() == expected
    """
    forked(main).check_unguarded()


def test_under_the_guard_a_load_is_a_seeding_and_may_end_a_scope(forked):
    main = enforced("""
        import json, lib
        saved = torchguard.rng_state()
        for _ in range(3):
            torch.rand(1)
            torchguard.load_rng_state(saved)
        torch.cuda.manual_seed_all(1)
        list(torch.utils.data.DataLoader(range(4), shuffle=True))
        print(json.dumps(torchguard.state()["seeds"][0]))
        torchguard.seed(7)
        for _ in range(3):
            torch.rand(1)
            lib.preview()
    """)
    lib = library("""
        import torchguard

        def preview():
            saved = torchguard.rng_state()
            torch.manual_seed(0)
            torch.rand(1)
            torchguard.load_rng_state(saved)
    """)
    seed = json.loads(forked(main, {"lib.py": lib}).check().stdout)
    assert (seed["right"], seed["line"]) == ("api", 10)


def test_another_ranks_state_is_refused_unless_it_is_asked_for(forked):
    main = """
        import os, torch, torchguard

        alone = torchguard.rng_state()
        os.environ.update(WORLD_SIZE="2", RANK="0")
        torchguard.seed(7, per_rank=True)
        first = torchguard.rng_state()
        torchguard.load_rng_state(first)

        os.environ["RANK"] = "1"
        torchguard.seed(7, per_rank=True)
        try:
            torchguard.load_rng_state(first)
        except ValueError as error:
            print(error)
        assert torch.initial_seed() == 8
        torchguard.load_rng_state(first, any_rank=True)
        assert torch.initial_seed() == 7
        torchguard.load_rng_state(alone)

        del os.environ["RANK"], os.environ["WORLD_SIZE"]
        torchguard.load_rng_state(first)
    """
    assert "rank 0 saved it, and this is rank 1" in forked(main).check_unguarded().stdout
