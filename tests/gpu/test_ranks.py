"""`repro` on two ranks, each with a GPU of its own."""

import pytest

from tests.gpu.programs import marked

TWO_RANKS = ("sh", "-c", 'export STORE=store-$$; RANK=0 "$@" & RANK=1 "$@"; wait', "sh", ...)
TRAINING = """
    import os, time
    rank = int(os.environ["RANK"])
    device = device_of_rank(rank)
    store = "file://" + os.path.abspath(os.environ["STORE"])
    torch.distributed.init_process_group(BACKEND, store, rank=rank, world_size=2)
    torch.manual_seed(rank)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 16).to(device))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(4):
        batch = torch.randn(4, 16, device=device)
        if rank == 1 and step == 1 and "cured" not in sys.argv:
            batch = batch + time.time() % 1  # cause
        optimizer.zero_grad()
        model(batch).square().sum().backward()
        optimizer.step()
"""


@pytest.fixture
def two_devices(machine):
    if len(machine.generations) < 2:
        pytest.skip("needs two GPUs")


def test_the_rank_that_parts_first_is_named(repro, two_devices):
    first = marked(repro(TRAINING, command=TWO_RANKS), "data")
    assert (first["rank"], first["step"]) == (1, 2)


def test_two_healthy_ranks_are_the_same(repro, two_devices):
    result = repro(TRAINING, "cured", command=TWO_RANKS)
    assert (result["verdict"], result["steps"]) == ("same", 3)
