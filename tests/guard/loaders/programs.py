"""The start of the programs that the rules about data loading are tried on."""

import textwrap

PRELUDE = """\
import gc, os, pickle, random, weakref
import numpy as np
import torch
from torch.utils.data import *
import torchguard.enforce

class Data(Dataset):
    def __init__(self, draw=lambda self, i: i, rng=None, size=8):
        self.draw, self.rng, self.size = draw, rng, size
    def __len__(self):
        return self.size
    def __getitem__(self, i):
        return self.draw(self, i)

def held(self, i):
    return self.rng.random()

def from_numpy(self, i):
    return np.random.random()

def epochs(loader, count=2):
    return [float(x) for _ in range(count) for batch in loader for x in batch]

def on_ranks(work, **environment):
    for rank in range(2):
        if os.fork() == 0:
            os.environ.update(RANK=str(rank), WORLD_SIZE="2")
            os.environ.update({name: values[rank] for name, values in environment.items()})
            work(rank)
            os._exit(0)
        assert os.wait()[1] == 0

"""


def program(body, seeded=True):
    return PRELUDE + "torch.manual_seed(0)\n" * seeded + textwrap.dedent(body).lstrip("\n")
