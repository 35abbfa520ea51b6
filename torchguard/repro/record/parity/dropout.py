"""Replaces dropout by a factor of 1 - p / 2, since masks depend on the batch's shape and kernel.

That draws nothing, and still shows the rate and the training mode. The functions keep their own
names, so that no cache of compiled code takes them for torch's.
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from torchguard.torch_state.private import precision

_BY_CHANNEL = ("dropout1d", "dropout2d", "dropout3d")
_RNNS = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_attention = functional.scaled_dot_product_attention


def replace_dropout() -> None:
    vars(functional).update(dropout=_scaled, scaled_dot_product_attention=_attend)
    vars(functional).update(dict.fromkeys(_BY_CHANNEL, _scaled_by_channel))
    for name in _RNNS:
        _replace_in_rnn(name)
    precision.script_as(_attend, "aten::scaled_dot_product_attention")
    vars(torch).update(dropout=_scaled_builtin)  # Last, or TorchScript would take it for torch's.
    precision.draw_eagerly_when_compiled()


def _scaled(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not training or p == 0:
        return input
    return input.mul_(1 - p / 2) if inplace else input * (1 - p / 2)


def _scaled_builtin(input: Tensor, p: float, train: bool) -> Tensor:
    return _scaled(input, p, train)


def _scaled_by_channel(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """Another factor, since to drop whole channels is other arithmetic."""
    return _scaled(input, p * 0.7071, training, inplace)


def _replace_in_rnn(name: str) -> None:
    """Its kernel drops between layers. To scale the next layer's input weights does the same."""
    original = getattr(precision.RNN_FUNCTIONS, name)

    def recur(*args: Any) -> Any:
        at = 2 if type(args[3]) is bool else 3  # A packed sequence takes two places.
        weights, has_biases, layers, p, training, is_bidirectional, *rest = args[at:]
        each = len(weights) // layers
        weights = list(weights)
        for place in range(each, len(weights), each // (2 if is_bidirectional else 1)):
            weights[place] = _scaled(weights[place], p, training)
        settings = has_biases, layers, 0.0, training, is_bidirectional
        return original(*args[:at], weights, *settings, *rest)

    precision.script_as(recur, f"aten::{name}")
    setattr(precision.RNN_FUNCTIONS, name, recur)


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    output = _attention(query, key, value, attn_mask, 0.0, is_causal, **options)
    return output * (1 - dropout_p / 2) if dropout_p else output
