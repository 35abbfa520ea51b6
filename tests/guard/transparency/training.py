"""Correct programs that train, script, export, copy and use threads."""

import copy
import inspect
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
from torch import nn
from torch.backends import cudnn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

NAMES = (
    "torch.use_deterministic_algorithms",
    "torch.set_default_device",
    "torch.set_default_dtype",
    "torch.set_anomaly_enabled",
    "torch.seed",
    "torch.set_rng_state",
    "torch.random.set_rng_state",
    "torch.cuda.set_rng_state",
    "torch.cuda.manual_seed",
    "torch.backends.mha.set_fastpath_enabled",
    "torch.backends.cudnn.set_flags",
    "torch.backends.cudnn.flags",
    "torch._C._set_cudnn_enabled",
    "torch.utils.data.random_split",
    "torch.utils.data.DataLoader",
)
# As `from torch import ...` would bind them.
globals().update({f"early {name}": eval(name) for name in NAMES})


def network():
    return nn.Sequential(nn.Conv1d(1, 2, 3), nn.Dropout(), nn.Flatten(), nn.Linear(12, 1))


def train(model, forward=None, **loading):
    optimizer = torch.optim.Adam(model.parameters())
    scaler = torch.amp.GradScaler("cpu")
    losses = []
    for batch in DataLoader(torch.randn(12, 1, 8), batch_size=4, shuffle=True, **loading):
        optimizer.zero_grad()
        losses.append((forward or model)(batch.requires_grad_()).float().square().mean())
        scaler.scale(losses[-1]).backward()
        scaler.step(optimizer)
        scaler.update()
    return losses, list(model.parameters())


def mixed_precision():
    model = network()
    return train(model, torch.autocast("cpu")(model.forward))


def loader_workers():
    return train(network(), num_workers=1)


def checkpointing(use_reentrant):
    model = network()
    return train(model, partial(checkpoint, model, use_reentrant=use_reentrant))


def seeded_noise(x):
    torch.manual_seed(1)
    return x + torch.rand(1)


class Attention(nn.Module):
    def forward(self, x):
        with sdpa_kernel(SDPBackend.MATH):
            return nn.functional.scaled_dot_product_attention(x, x, x)


def jit_script():
    layer = torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8))
    noise = torch.jit.script(seeded_noise)
    return layer(torch.randn(3, 1, 4)), noise(torch.ones(1)), noise.code, layer.code


def jit_trace():
    x = torch.randn(1, 1, 4, 4)
    traced = torch.jit.trace(Attention(), x)
    return traced(x), traced.code


def export(strict):
    x = torch.randn(2, 1, 8)
    # An older dynamo cannot trace `sdpa_kernel`.
    can_trace = not strict or hasattr(torch.nn.attention, "_backend_from_string")
    model = nn.Sequential(Attention() if can_trace else nn.Identity(), network())
    program = torch.export.export(model, (x,), strict=strict)
    return program.module()(x), str(program.graph)


def saving_and_copying():
    model = network()
    model.set_up = partial(torch.use_deterministic_algorithms, False)
    loader = DataLoader(torch.randn(4, 1, 8), shuffle=True, worker_init_fn=torch.set_default_device)
    file = io.BytesIO()
    torch.save((model, loader), file)
    file.seek(0)
    copies = [torch.load(file, weights_only=False), copy.deepcopy((model, loader))]
    return [(sorted(vars(data)), [net(batch) for batch in data]) for net, data in copies]


def pickled_functions(early):
    functions = [globals()[f"early {name}"] if early else eval(name) for name in NAMES]
    return [
        (pickle.dumps(f), pickle.loads(pickle.dumps(f)) == f, copy.deepcopy(f) is copy.copy(f) is f)
        for f in functions
    ]


def introspection():
    return [
        (f.__name__, f.__module__, f.__doc__, inspect.isbuiltin(f) or list(signature(f)))
        for f in map(eval, NAMES)
    ]


def signature(function):
    return inspect.signature(function).parameters


def threads():
    def work(seed):
        generator = torch.Generator().manual_seed(seed)
        for _ in range(20):
            try:
                torch.set_default_device("cpu")
                cudnn.enabled = True
                x = torch.rand(4, 4, generator=generator)
            finally:
                torch.set_default_device(None)
        return x @ x

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, range(8)))


def warnings_of_setters():
    try:
        torch.set_default_tensor_type(torch.DoubleTensor)
        if hasattr(torch._C, "_set_onednn_allow_tf32"):
            torch._C._set_onednn_allow_tf32(False)
        return torch.ones(1)
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)


def errors_of_setters():
    errors = []
    for mistake in (
        lambda: torch.set_default_dtype(torch.int32),
        lambda: torch.use_deterministic_algorithms("yes"),
        lambda: torch.use_deterministic_algorithms(),
        lambda: torch.manual_seed("seven"),
        lambda: torch.set_rng_state(None),
        lambda: setattr(cudnn, "benchmark", "yes"),
    ):
        try:
            mistake()
        except Exception as error:
            errors.append(error)
    return errors


SCENARIOS = {
    "mixed_precision": mixed_precision,
    "loader_workers": loader_workers,
    "checkpointing": partial(checkpointing, False),
    "reentrant_checkpointing": partial(checkpointing, True),
    "jit_script": jit_script,
    "jit_trace": jit_trace,
    "export": partial(export, False),
    "strict_export": partial(export, True),
    "saving_and_copying": saving_and_copying,
    "pickled_functions": partial(pickled_functions, early=False),
    "pickled_early_aliases": partial(pickled_functions, early=True),
    "introspection": introspection,
    "threads": threads,
    "warnings_of_setters": warnings_of_setters,
    "errors_of_setters": errors_of_setters,
}
