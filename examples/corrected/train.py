"""Trains a small convolutional network to tell upright bars from flat ones."""

import argparse

import torchguard.enforce

# isort: split
# The guard comes first, so that it sees what the other imports do.
import torch
from data import bars
from network import accuracy, build, fit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweep", action="store_true", help="try several learning rates")
    rates = [0.01]
    if parser.parse_args().sweep:
        from sweep import Sweep

        rates = Sweep().rates()

    torchguard.set_flags(cudnn_benchmark=True)
    for rate in rates:
        torchguard.seed(7)
        model = build()
        loss = fit(model, *bars(512), rate)
        print(f"rate {rate}: loss {loss:.6f}, accuracy {accuracy(model, *bars(256)):.3f}")

    from export_check import largest_difference

    print(f"traced model differs by {largest_difference(model, torch.randn(4, 1, 8, 8))}")


if __name__ == "__main__":
    main()
