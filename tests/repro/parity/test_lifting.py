"""Real idioms in float64. A command makes five runs, so each program holds several."""

import textwrap

import pytest

from tests.support.parity_runs import TWO_RANKS, check_equivalent, parity, place_of_change

HEAD = """\
import sys, torch
from torch import nn
torch.manual_seed(0)
torch.set_num_threads(1)
is_new = "new" in sys.argv
def train(model, batches, parts=1):
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in batches:
        optimizer.zero_grad()
        for rows in batch.chunk(parts):
            (model(rows).float().square().mean() / parts).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
"""


@pytest.fixture
def compare(preloaded):
    def run(body, launcher="python"):
        source = HEAD + textwrap.dedent(body)
        preloaded.write({"main.py": source})
        result = parity(preloaded, "python main.py", f"{launcher} main.py new")
        marks = (n for n, line in enumerate(source.splitlines(), 1) if line.endswith("# here"))
        return result | {"marked": next(marks, None)}

    return run


def test_shards_in_mixed_precision_add_up_to_one_process(compare):
    if pytest.importorskip("torch").__version__ < (2, 10):
        pytest.skip("this torch clips sharded gradients by other arithmetic, or has no fully_shard")
    body = """
        model = nn.Sequential(nn.Linear(4, 7), nn.LayerNorm(7), nn.Tanh(), nn.Linear(7, 1))
        batches = torch.randn(2, 8, 4)
        if is_new:
            from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
            torch.distributed.init_process_group("gloo")
            mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
            for module in model[0], model:
                fully_shard(module, mesh=mesh, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
            batches = batches.chunk(2, 1)[torch.distributed.get_rank()]
        def evaluated():
            for batch in batches:
                with torch.no_grad():
                    model(batch)  # Which leaves the root's weights gathered.
                yield batch
        train(model, evaluated(), 1 + is_new)
    """
    check_equivalent(compare(body, TWO_RANKS))


RECURRENT = """
    class Model(nn.Module):
        def __init__(self, p):
            super().__init__()
            self.lstm = nn.LSTM(4, 4, 2, dropout=p, bidirectional=True, batch_first=True)
            self.gru = nn.GRU(8, 4, 3, dropout=0.3, bias=False)
            self.attention = nn.MultiheadAttention(4, 2, 0.1, batch_first=True)
        def forward(self, x):
            x = self.attention(x, x, x, need_weights=is_new)[0]
            x = torch.dropout(x, 0.2, True) if is_new else nn.functional.dropout(x, 0.2)
            packed = nn.utils.rnn.pack_sequence(list(self.lstm(x)[0]))
            return self.gru(packed)[1][-1]
"""


def test_dropout_inside_kernels_draws_nothing(compare):
    result = compare(RECURRENT + "    train(Model(0.5), torch.randn(1, 2, 2, 4), 1 + is_new)")
    check_equivalent(result)
    assert result["own_precision"]["distance"] < 1e-4


def test_the_rate_of_an_lstms_dropout_still_shows(compare):
    result = compare(RECURRENT + "    train(Model(0.5 - is_new / 10), torch.randn(1, 1, 2, 4))")
    assert place_of_change(result) == (1, "forward", "lstm")


def test_torchscript_and_workers_with_numpy_data(compare):
    body = """
        import numpy
        class Images(torch.utils.data.Dataset):
            def __len__(self):
                return 8
            def __getitem__(self, index):
                image = numpy.random.default_rng(index).random((2, 5, 5), numpy.float32)
                return torch.from_numpy(image) if is_new else image
        class Gate(nn.Module):
            def forward(self, x):
                x = torch.dropout(x.float(), 0.1, self.training)
                return x * torch.sigmoid(x * torch.tensor(1.702, dtype=torch.float32))
        model = nn.Sequential(nn.Conv2d(2, 3, 3), Gate(), nn.Dropout2d(), nn.Conv2d(3, 1, 3))
        loader = torch.utils.data.DataLoader(Images(), 4, num_workers=int(is_new))
        train(torch.jit.script(model) if is_new else model, loader)
    """
    check_equivalent(compare(body))


def test_casts_are_widened_while_dynamo_traces(compare):
    body = """
        from torch.utils.checkpoint import checkpoint
        class Model(nn.Conv1d):
            def forward(self, x):
                x = nn.functional.conv1d(x.float(), self.weight, self.bias)
                return checkpoint(lambda y: y.to(torch.float32).lerp(y, 1), x, use_reentrant=False)
        model = Model(2, 2, 1)
        if is_new:
            model.compile(backend="eager", fullgraph=True)
        train(model, torch.randn(1, 2, 2, 3))
    """
    check_equivalent(compare(body))


def test_stored_floats_are_read_as_they_are_and_then_widened(compare, preloaded):
    save = """
        import pickle, torch
        layer, images = torch.nn.Conv1d(2, 2, 1), torch.randn(3, 2, 5)
        torch.jit.script(layer).save("script.pt")
        torch.save((layer.state_dict(), images), "new.pt")
        torch.save(layer.state_dict(), "legacy.pt", _use_new_zipfile_serialization=False)
        open("images.pickle", "wb").write(pickle.dumps(images))
        open("bias.bytes", "wb").write(layer.bias.detach().numpy().tobytes())
    """
    assert preloaded.write({"save.py": save}).run("python", "save.py").returncode == 0
    body = """
        import pickle
        from concurrent.futures import ThreadPoolExecutor
        model = nn.Sequential(*(nn.Conv1d(2, 2, 1) for _ in range(3)))
        state, images = torch.load("new.pt")
        for layer in model:
            layer.load_state_dict(state)
        if is_new:
            torch.set_default_tensor_type("torch.FloatTensor")
            model[0] = torch.jit.load("script.pt")
            model[1].load_state_dict(torch.serialization.load("legacy.pt"))
            raw = torch.frombuffer(bytearray(open("bias.bytes", "rb").read()), dtype=torch.uint8)
            model[2].bias = nn.Parameter(raw.view(torch.float32))  # As safetensors does.
            model[2].bias.data.mul_(1)
            images = pickle.load(open("images.pickle", "rb"))
            with ThreadPoolExecutor() as pool:
                model[2].weight.data = pool.submit(model[2].weight.data.bfloat16).result().float()
            make = pickle.loads(pickle.dumps(torch.tensor))
            images = torch.FloatTensor(images) * torch.FloatTensor([0.1]) / make(0.1)
        with torch.inference_mode():
            model(images)
    """
    check_equivalent(compare(body))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("assert x.dtype == torch.float32", "AssertionError"),
        ("x.view(torch.int32)", "reads the bits of floats"),
        ("x.to_mkldnn()", "RuntimeError"),
    ],
)
def test_what_cannot_be_lifted_is_unknown_at_its_line(compare, line, cause):
    result = compare(f"""
        def check(module, inputs):
            [x] = inputs
            {line}  # here
        model = nn.Linear(4, 4)
        model.register_forward_pre_hook(check)
        train(model, torch.randn(4, 2, 4))
    """)
    assert (result["verdict"], result["line"]) == ("unknown", result["marked"]), result
    assert "float64" in result["reason"] and cause in result["reason"]


def test_the_private_names_do_what_they_are_used_for(forked):
    outcome = forked("""
        import torch
        from torchguard.torch_state.private import dispatch, precision
        nodes = []
        precision.on_every_traced_node(lambda node: nodes.append((node.target, set(node.meta))))
        torch.compile(lambda x: x.half(), backend="eager")(torch.ones(1))
        assert "example_value" not in dict(nodes)["half"]
        precision.draw_eagerly_when_compiled()
        import torch._inductor.config
        assert torch._inductor.config.fallback_random

        aten = torch.ops.aten
        kernels = aten._fused_adamw_, aten._amp_foreach_non_finite_check_and_unscale_
        names = {name for each in kernels for name in dispatch.facts_of(each.default).parameters}
        assert names >= precision.FLOAT32_ARGUMENTS
        assert dispatch.facts_of(aten._amp_update_scale_.default).name == precision.UPDATE_SCALE

        weight, scales = torch.ones(1, requires_grad=True), []
        optimizer, scaler = torch.optim.AdamW([weight], fused=True), torch.amp.GradScaler("cpu", 8)
        optimizer.register_step_pre_hook(lambda o, *_: scales.append(precision.gradient_scale(o)))
        scaler.scale(weight.sum()).backward()
        scaler.step(optimizer)
        assert scales == [8] and precision.gradient_scale(optimizer) == 1

        precision.hold_default_dtype(torch.float64)
        torch.set_default_dtype(torch.float16)
        assert torch.ones(1).dtype is torch.float64
    """)
    assert outcome.status == 0, outcome.stderr
