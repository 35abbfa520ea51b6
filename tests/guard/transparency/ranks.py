"""Correct programs of two ranks, on gloo over the loopback interface."""

import os
import sys
import tempfile
from functools import partial

import torch
import torch.distributed as dist
from torch.distributed import fsdp
from torch.distributed.device_mesh import init_device_mesh
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from training import network

import torchguard

RANKS = 2


def sharded(model):
    return fsdp.fully_shard(model, mesh=init_device_mesh("cpu", (RANKS,)))


def train(rank, parallel, folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    # A fork loses torch's thread pool. On CUDA builds, autograd's threads race to remake it.
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)
    torchguard.seed(0)
    model, data = parallel(network()), torch.randn(16, 1, 8)
    torchguard.seed(1, per_rank=True)
    optimizer = torch.optim.Adam(model.parameters())
    sampler = DistributedSampler(data)
    losses = []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        for batch in DataLoader(data, batch_size=4, sampler=sampler):
            optimizer.zero_grad()
            losses.append(model(batch).square().mean())
            losses[-1].backward()
            optimizer.step()
    weights = [p.full_tensor() if parallel is sharded else p for p in model.parameters()]
    torch.save([t.detach() for t in (*losses, *weights, torch.get_rng_state())], f"{folder}/{rank}")
    dist.barrier()
    dist.destroy_process_group()


def on_each_rank(parallel):
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(train, (parallel, folder), RANKS, start_method="fork")
        return [torch.load(f"{folder}/{rank}") for rank in range(RANKS)]


SCENARIOS = {"ddp": partial(on_each_rank, DistributedDataParallel)}
if hasattr(fsdp, "fully_shard"):  # Its private forerunner needs CUDA.
    SCENARIOS["fsdp2"] = partial(on_each_rank, sharded)
