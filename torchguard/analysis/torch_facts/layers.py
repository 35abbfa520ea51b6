"""The names of torch's tensor factories, and of the layers that have parameters or buffers."""

from typing import NamedTuple


def _words(text: str) -> frozenset[str]:
    """A ``#`` in a word stands for each of 1d, 2d and 3d."""
    return frozenset(word.replace("#", f"{d}d") for word in text.split() for d in "123")


TENSOR_MAKERS = _words(
    """Tensor BFloat16Tensor BoolTensor ByteTensor DoubleTensor FloatTensor HalfTensor IntTensor
    LongTensor arange as_tensor asarray cat diag empty empty_like eye from_numpy full full_like
    hamming_window hann_window linspace logspace normal ones ones_like rand rand_like randint randn
    randn_like randperm scalar_tensor stack tensor tril triu zeros zeros_like"""
)

LAYERS = _words(
    """AdaptiveLogSoftmaxWithLoss Bilinear Conv# ConvTranspose# Embedding EmbeddingBag GRU GRUCell
    LSTM LSTMCell LazyConv# LazyConvTranspose# LazyLinear Linear MultiheadAttention PReLU RNN
    RNNCell Transformer TransformerDecoder TransformerDecoderLayer TransformerEncoder
    TransformerEncoderLayer"""
)
"""Classes of ``torch.nn`` whose instances always have parameters."""

CONTAINERS = _words("DataParallel ModuleDict ModuleList ParameterDict ParameterList Sequential")

WEIGHTED_LOSSES = _words(
    "BCELoss BCEWithLogitsLoss CrossEntropyLoss MultiLabelSoftMarginLoss NLLLoss"
)
"""These keep a tensor that they are given as a buffer."""


class Option(NamedTuple):
    """An argument that gives a layer parameters or buffers when it is true."""

    name: str
    position: int
    default: bool


def _norm(first: int, default: bool) -> tuple[Option, ...]:
    return Option("affine", first, default), Option("track_running_stats", first + 1, default)


NORMS = {
    **dict.fromkeys(_words("BatchNorm# SyncBatchNorm"), _norm(3, True)),
    **dict.fromkeys(_words("InstanceNorm#"), _norm(3, False)),
    **dict.fromkeys(_words("LazyBatchNorm# LazyInstanceNorm#"), _norm(2, True)),
    **dict.fromkeys(("LayerNorm", "RMSNorm"), (Option("elementwise_affine", 2, True),)),
    "GroupNorm": (Option("affine", 3, True),),
}

SAME_KIND_METHODS = _words(
    """bfloat16 bool clone contiguous cpu cuda detach double eval expand fill_ float half int long
    manual_seed normal_ repeat requires_grad_ reshape to train uniform_ unsqueeze view"""
)
"""Called on a tensor, module or generator, these give one again."""

# What a value is. No dotted name starts with a bracket, so these can stand among names.
TENSOR, PARAMETER, GENERATOR = "<tensor>", "<parameter>", "<generator>"
MODULE, RECORD = "<module with weights>", "<mutable dataclass>"
KINDS = frozenset({TENSOR, PARAMETER, GENERATOR, MODULE, RECORD})

MAKERS = {
    **{f"torch.{name}": TENSOR for name in TENSOR_MAKERS},
    **{f"torch.nn.{name}": MODULE for name in LAYERS},
    **dict.fromkeys(("torch.nn.Parameter", "torch.nn.Buffer"), PARAMETER),
    **dict.fromkeys(("torch.Generator", "torch.random.Generator", "torch.manual_seed"), GENERATOR),
}


def layer_name(name: str) -> str:
    """``Linear`` for each path to ``torch.nn.Linear``; empty for what is not from there."""
    in_nn = name.startswith("torch.nn.") and "(" not in name
    return name.rpartition(".")[2] if in_nn else ""


def is_module_class(name: str) -> bool:
    """Of torch or Lightning. In ``torch.nn``, classes alone start with a capital."""
    is_tensor = MAKERS.get(f"torch.nn.{layer_name(name)}") == PARAMETER
    return (layer_name(name)[:1].isupper() and not is_tensor) or name.endswith("LightningModule")


def made_by(maker: str) -> str | None:
    """The kind of state that calling `maker` gives, whatever the arguments."""
    return MAKERS.get(maker) or MAKERS.get(f"torch.nn.{layer_name(maker)}")
