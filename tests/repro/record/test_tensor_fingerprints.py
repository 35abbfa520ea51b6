"""Fingerprints notice every change, agree between ways of computing them, and disturb nothing."""

import math
import sys
import warnings

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from torchguard.torch_state import tensor_sums
from torchguard.torch_state.fingerprints import quick_digest
from torchguard.torch_state.tensor_sums import TensorSum, fingerprints


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def fingerprint(*tensors, sketch="sums"):
    return fingerprints([TensorSum(sketch).add(tensors)])[0]


def summed(tensor):
    group = TensorSum().add([tensor])
    return fingerprints([group])[0]["digest"] if group.has_values else None


@pytest.fixture(params=[quick_digest, summed])
def digest(request):
    return request.param


def kinds(x):
    types = ("float64", "bfloat16", "float16", "float8_e4m3fn", "int64", "int16", "int8")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return {
            **{name: (x * 9).to(getattr(torch, name)) for name in types},
            "float32": x,
            "bool": x > 0,
            "scalar": x[0, 0],
            "parameter": torch.nn.Parameter(x[1:]),
            "conjugated": torch.complex(x, x).conj(),
            "negated": torch.complex(x, x).conj().imag,
            "transposed": x.t(),
            "column": x[:, 1],
            "lone": x[:1, 1].double().expand(1),
            "expanded": x[0].expand(3, -1),
            "misaligned": (x > 0).flatten()[1:],
            "coo": x.relu().to_sparse(),
            "csr": x.to_sparse_csr(),
            "csc": x.to_sparse_csc(),
            "jagged": torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged),
            "nested": torch.nested.nested_tensor([x[:3], x[3:]]),
            "quantised": torch.quantize_per_tensor(x, 0.1, 0, torch.qint8),
        }


def test_every_kind_of_tensor_is_read(digest):
    first, again, other = (kinds(normal(8, 9, seed=seed)) for seed in (0, 0, 1))
    for name, tensor in first.items():
        assert digest(tensor) is not None, name
        assert digest(tensor) == digest(again[name]) != digest(other[name]), name


def test_values_shape_and_type_count_and_the_layout_does_not(digest):
    x = normal(8, 9)
    z = torch.complex(x, x)
    assert digest(x.t().contiguous().t()) == digest(torch.nn.Parameter(x)) == digest(x)
    assert digest(z.conj()) == digest(torch.complex(x, -x)) != digest(z)
    others = [x, x.view(9, 8), x.view(torch.int32), x[:0], x[:, :0]]
    assert len({digest(other) for other in others} - {None}) == len(others)


def test_tensors_without_values_have_no_digest(digest):
    freed = normal(8)
    view = freed[2:]
    freed.untyped_storage().resize_(0)
    with FakeTensorMode():
        fake = torch.ones(3)
    lazy = torch.nn.UninitializedParameter()
    found = [digest(t) for t in (freed, view, fake, lazy, torch.ones(3, device="meta"))]
    assert found[:3] + found[4:] == [None] * 4
    assert found[3] in (None, digest(torch.empty(0)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_no_permutation_or_change_of_sign_is_missed(dtype):
    # Rows as long as those of the sum itself are the hardest case.
    x, generator = normal(6, 1024).to(dtype), torch.Generator().manual_seed(0)
    changed = [x, -x, x.flip(0), x.flip(1), x.roll(1, 0), x.roll(1, 1)]
    for number in range(100):
        y = x.clone()
        a, b = torch.randperm(1024, generator=generator)[:2].tolist()
        y[:2, [a, b] if number % 2 else [a]] *= -1
        changed.append(y)
    distinct = {tuple(y.flatten().tolist()) for y in changed}
    assert len({summed(y) for y in changed}) == len(distinct) > 90


def test_torch_and_numpy_agree_however_the_tensors_are_added(monkeypatch):
    pytest.importorskip("numpy")
    tensors = [*kinds(normal(40, 37)).values(), None, normal(2**22 + 77), normal(300_000).double()]
    with_numpy, in_turn = fingerprint(*tensors), TensorSum("sums")
    for number, tensor in enumerate(tensors):
        with monkeypatch.context() as patch:
            if number % 2:
                patch.setitem(sys.modules, "numpy", None)
            in_turn.add([tensor])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "numpy", None)
        with_torch = fingerprint(*tensors)
    for other in (with_torch, *fingerprints([in_turn])):
        assert other["digest"] == with_numpy["digest"]
        assert other["sketch"] == pytest.approx(with_numpy["sketch"], abs=0.05)


def test_the_digest_stays_as_stored_traces_have_it():
    assert summed(torch.arange(5000.0)) == "4a34067900b2d41d"


def test_the_order_of_tensors_does_not_count_and_their_places_do():
    x, y, zeros = normal(8, 9), normal(8, 9, seed=1), torch.zeros(8, 9)
    assert fingerprint(x, y, x[0])["digest"] == fingerprint(x[0], y, x)["digest"]
    assert fingerprint(x.triu(), x.tril(-1))["digest"] != fingerprint(x, zeros)["digest"]
    a, b = fingerprints([TensorSum().add(each, places=(0, 1)) for each in ([x, y], [y, x])])
    assert a["digest"] != b["digest"]


def test_a_sketch_tells_rounding_from_unrelated_values():
    x = normal(300, 300)

    def distance(y):
        a, b = fingerprint(x)["sketch"], fingerprint(y)["sketch"]
        return math.dist(a, b) / math.hypot(*a)

    assert distance(x * (1 + 1e-7 * normal(300, 300, seed=1))) < 1e-5
    assert 3e-4 < distance(x.bfloat16().float()) < 1e-2
    assert min(distance(x.flip(0)), distance(normal(300, 300, seed=1))) > 0.3


def test_which_groups_have_a_sketch():
    assert fingerprint(torch.tensor(1.0), torch.tensor(4.0), sketch="mean")["sketch"] == [2.5]
    for tensor in (normal(20), torch.arange(500), normal(500) / 0):
        assert "sketch" not in fingerprint(tensor)
    assert "sketch" not in fingerprint(normal(500), sketch=None)


def test_on_a_device_all_groups_take_one_transfer(monkeypatch):
    # Any other reading of a meta tensor raises.
    transfers = []

    def tolist(tensor):
        transfers.append(tensor.device.type)
        return [0] * len(tensor)

    monkeypatch.setattr(tensor_sums, "dense_parts", lambda tensor: [tensor])
    monkeypatch.setattr(tensor_sums, "_wraps_around", lambda device: True)
    monkeypatch.setattr(torch.Tensor, "tolist", tolist)
    types = (torch.float32, torch.bfloat16, torch.int64, torch.bool)
    tensors = [torch.empty(3_000_000, dtype=dtype, device="meta") for dtype in types]
    groups = [TensorSum(sketch).add(tensors).add(tensors) for sketch in ("sums", "mean", None)]
    assert transfers == []
    assert len(fingerprints(groups)) == 3 and transfers == ["meta"]


def test_nothing_that_watches_the_program_sees_a_digest(digest):
    x, seen, inside = normal(8, 9).requires_grad_().t(), [], []
    expected = digest(x)

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            inside.append(digest(args[0]))
            return function(*args, **kwargs or {})

    with Functions(), Operations(), torch.autocast("cpu"):
        assert digest(x) == expected and torch.is_autocast_enabled("cpu")
    assert seen == inside == [] and torch.is_grad_enabled()
    with Operations():
        x.neg()
    with torch.inference_mode():
        inside.append(digest(x.clone()))

    def negate(y):
        inside.append(digest(y))
        return -y

    torch.vmap(negate)(x)
    torch.func.grad(lambda y: negate(y).sum())(x)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        graph = torch.jit.trace(negate, x, check_trace=False).graph
    assert inside == [expected] * 5
    assert [node.kind() for node in graph.nodes()] == ["aten::neg"]


def test_a_tensor_can_still_be_resized(digest):
    x = normal(8)
    digest(x)
    assert x.untyped_storage().resizable()
