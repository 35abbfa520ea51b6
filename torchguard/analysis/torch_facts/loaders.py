"""The loaders and samplers of ``torch.utils.data`` that take ``generator``, and its position."""

_DATA = "torch.utils.data"

GENERATOR_POSITIONS = {
    f"{home}.{name}": position
    for name, module, position in (
        ("DataLoader", "dataloader", 12),
        ("RandomSampler", "sampler", 3),
        ("SubsetRandomSampler", "sampler", 1),
        ("WeightedRandomSampler", "sampler", 3),
        ("random_split", "dataset", 2),
    )
    for home in (_DATA, f"{_DATA}.{module}")
}
"""Where each takes `generator` among its positional arguments."""

SHUFFLE_POSITION = 2
"""Of ``DataLoader``, which draws its order only when it shuffles."""
