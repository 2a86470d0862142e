"""The feed-forward block: Linear, activation, Linear."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._autograd import gradients_like, refuse_second_derivative, wanted
from ._flags import FN, IN_OUT, LAYOUT, PACKED, ROUND_BEFORE_GATE, SERIAL_LAUNCH, TF32, TRAINING, choose
from ._library import forms
from ._route import any_autocast, router
from ._shapes import MAX_RANK, Operands, adapt


def ffn(
    x: Tensor,
    weight1: Tensor,
    bias1: Tensor | None,
    weight2: Tensor,
    bias2: Tensor | None = None,
    fn: str = "gelu",
    *,
    up_weight: Tensor | None = None,
    up_bias: Tensor | None = None,
    packed: bool = False,
    layout: str = "out_in",
    round_before_gate: bool = False,
    tf32: bool = False,
    dependent_launch: bool = True,
) -> Tensor:
    """linear(fn(linear(x, weight1, bias1)), weight2, bias2), keeping only the pre-activation for backward.

    With `up_weight`, the activation is multiplied by linear(x, up_weight, up_bias). With `packed`, weight1 and bias1
    hold the gate's outputs and then those. `layout` is "out_in" as in Linear, or "in_out" as in GPT-2's Conv1D. `tf32`
    lets fp32 products use TF32. All operands share a dtype; autocast casts them as it does a Linear's.
    """
    flags = choose(FN, "fn", fn) + choose(LAYOUT, "layout", layout)
    if packed:
        flags += PACKED
    if round_before_gate:
        flags += ROUND_BEFORE_GATE
    if tf32:
        flags += TF32
    if not dependent_launch:
        flags += SERIAL_LAUNCH
    if weight2.ndim != 2:
        raise ValueError(f"weight2 has shape {list(weight2.shape)}; it must have two axes")
    parameters: Operands = weight1, bias1, weight2, bias2, up_weight, up_bias
    if any_autocast() and not x.is_meta and torch.is_autocast_enabled(x.device.type):
        dtype = torch.get_autocast_dtype(x.device.type)
        x, parameters = x.to(dtype), [None if tensor is None else tensor.to(dtype) for tensor in parameters]
    if type(x) is not Tensor or x.ndim > MAX_RANK:
        return adapt(partial(_call, flags), x, parameters, broadcast=False)
    return _call(flags, x, parameters)


def _call(flags: int, x: Tensor, parameters: Operands, rng: Any = None) -> Tensor:
    tensors = x, *parameters
    op, apply = _route(tensors)
    return op(flags, *tensors)[0] if apply is None else apply((op, flags + TRAINING), *tensors)


class _Ffn(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, constants: Any, *tensors: Tensor | None) -> Tensor:
        op, flags = constants
        y, pre = op(flags, *tensors)
        ctx.flags = flags
        ctx.save_for_backward(pre, *tensors)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        refuse_second_derivative()
        pre, *tensors = ctx.saved_tensors
        x, weight1, _, weight2, _, up_weight, _ = tensors
        like = wanted(tensors, ctx.needs_input_grad[1:])
        return None, *_gradients(ctx.flags, dy, pre, x, weight1, weight2, up_weight, *like)


def _fake_results(flags: int, x: Tensor, *parameters: Any) -> tuple[Tensor, Tensor | None]:
    _, _, weight2, _, up_weight, _ = parameters
    out, hidden = weight2.shape[::-1] if flags & IN_OUT else weight2.shape
    if flags & PACKED or up_weight is not None:
        hidden *= 2
    pre = x.new_empty(size=(*x.shape[:-1], hidden)) if flags & TRAINING else None
    return x.new_empty(size=(*x.shape[:-1], out)), pre


def _fake_gradients(*arguments: Any) -> tuple[Tensor | None, ...]:
    return gradients_like(*arguments[-7:])


_route = router(forms("ffn_results", _fake_results)[0], _Ffn)
(_gradients,) = forms("ffn_gradients", _fake_gradients)
