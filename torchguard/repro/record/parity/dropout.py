"""Replaces dropout by a factor of 1 - p / 2, since masks depend on the batch's shape and kernel.

That draws nothing, and still shows the rate and the training mode. The functions keep their own
names, so that no cache of compiled code takes them for torch's.
"""

from typing import Any

from torch import Tensor
from torch.nn import functional

from torchguard.torch_state.private import precision

_KINDS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_attention = functional.scaled_dot_product_attention


def replace_dropout() -> None:
    vars(functional).update(dict.fromkeys(_KINDS, _scaled), scaled_dot_product_attention=_attend)
    precision.script_as(_attend, "aten::scaled_dot_product_attention")
    precision.draw_eagerly_when_compiled()


def _scaled(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    if not training or p == 0:
        return input
    return input.mul_(1 - p / 2) if inplace else input * (1 - p / 2)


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
