"""The activation between a feed-forward block's matrix products."""

from typing import Any

import torch
from torch import Tensor

from . import _quantize
from ._autograd import gradients_like, refuse_second_derivative, wanted
from ._flags import FN, PACKED, ROUND_BEFORE_GATE, Y_TYPE, choose, chosen, launch_option, refuse
from ._library import forms
from ._route import router
from ._shapes import MAX_RANK, Operands, adapt


def activation(x: Tensor, fn: str = "gelu", *, up: Tensor | None = None, packed: bool = False, **options: Any) -> Any:
    """fn(x + bias), times up + up_bias where `up` is given.

    fn is "gelu", "gelu_tanh", "tanh", "sigmoid", "relu", "relu_squared" or "silu". The options:

        packed             x and bias hold the gate's half of the last axis, then the up projection's.
        round_before_gate  Round fn's value to the result's type before the product, as Llama does.
        bias, up_bias      Broadcast against x.
        dtype              The result's; by default x's.
        quantize           A Quantization, to return a Quantized.
        sm_margin          SMs that backward leaves free.
        dependent_launch
    """
    return _activate(fn, x, up, packed, options)


def gelu(
    x: Tensor, approximate: str = "none", *, up: Tensor | None = None, packed: bool = False, **options: Any
) -> Any:
    """torch's gelu, with the options of `activation`."""
    return _activate("gelu" if approximate == "none" else "gelu_" + approximate, x, up, packed, options)


def swiglu(gate: Tensor, up: Tensor | None = None, **options: Any) -> Any:
    """silu(gate) * up. Without `up`, the two are the halves of gate's last axis."""
    return _activate("silu", gate, up, up is None, options)


def geglu(gate: Tensor, up: Tensor | None = None, **options: Any) -> Any:
    """gelu(gate) * up. Without `up`, the two are the halves of gate's last axis."""
    return _activate("gelu", gate, up, up is None, options)


def _activate(fn: str, x: Tensor, up: Tensor | None, packed: bool, options: Any, adapted: bool = False) -> Any:
    if (type(x) is not Tensor or x.ndim > MAX_RANK) and not adapted:
        return _adapt(fn, x, up, packed, options)
    flags = FN[fn] if fn in FN else refuse(FN, "fn", fn)
    if packed:
        flags += PACKED
    if options:
        bias = up_bias = quantize = None
        for name in options:
            value = options[name]
            match name:
                case "bias":
                    bias = value
                case "round_before_gate":
                    flags += ROUND_BEFORE_GATE if value else 0
                case "quantize":
                    quantize = value
                case "up_bias":
                    up_bias = value
                case "dtype":
                    flags += choose(Y_TYPE, name, value)
                case _:
                    flags += launch_option(name, value)
        if quantize is not None:
            op, more, scale = _quantize.prepare(_code_route, (x, up, bias, up_bias), quantize)
            codes, found = op(flags + more, x, up, bias, up_bias, *scale)
            return _quantize.result(codes, found, quantize)
        if bias is not None or up_bias is not None:
            op, apply = _biased_route((x, up, bias, up_bias))
            return op(flags, x, up, bias, up_bias) if apply is None else apply((op, flags), x, up, bias, up_bias)
    if up is not None:
        op, apply = _gated_route((x, up))
        return op(flags, x, up) if apply is None else apply((op, flags), x, up)
    op, apply = _route((x,))
    return op(flags, x) if apply is None else apply((op, flags), x)


def _adapt(fn: str, x: Tensor, up: Tensor | None, packed: bool, options: Any) -> Any:
    def call(x: Tensor, operands: Operands, _: Any) -> Any:
        bias, up, up_bias = operands
        return _activate(fn, x, up, packed, {**options, "bias": bias, "up_bias": up_bias}, adapted=True)

    operands = options.get("bias"), up, options.get("up_bias")
    return adapt(call, x, operands, elementwise=not packed, quantize=options.get("quantize"))


class _Activation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, constants: Any, *tensors: Tensor | None) -> Any:
        """The tensors are x, up, bias and up_bias, or the first of those."""
        op, flags = constants
        ctx.flags = flags
        ctx.save_for_backward(*tensors)
        return op(flags, *tensors)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        refuse_second_derivative()
        tensors = ctx.saved_tensors
        like = wanted(tensors[1:], ctx.needs_input_grad[2:])
        return None, *_gradients(ctx.flags, dy, *tensors, *(None,) * (4 - len(tensors)), *like)[: len(tensors)]


def _columns(flags: int, x: Tensor) -> int:
    return x.shape[-1] // 2 if flags & PACKED else x.shape[-1]


def _fake_results(flags: int, x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(size=(*x.shape[:-1], _columns(flags, x)), dtype=chosen(Y_TYPE, flags))


def _fake_codes(flags: int, x: Tensor, *_: Any) -> Any:
    return _quantize.fake(flags, x, _columns(flags, x))


def _fake_gradients(flags: int, dy: Tensor, x: Tensor, up: Any, bias: Any, up_bias: Any, *like: Any) -> Any:
    return gradients_like(x, *like)


_route, _gated_route, _biased_route = (router(op, _Activation) for op in forms("activation_results", _fake_results))
_code_route = router(*forms("activation_codes", _fake_codes))
(_gradients,) = forms("activation_gradients", _fake_gradients)
