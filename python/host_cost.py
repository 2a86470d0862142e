"""Prints what a call costs the host, beside the built-in op's, on CPU tensors too small for arithmetic to count."""

import timeit
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

import addnorm

CALLS, ROUNDS = 20, 500
FP8 = addnorm.Quantization()


def microseconds(*calls: Callable[[], object]) -> list[float]:
    """Each one's best round. They take turns, so that a busy machine slows them alike."""
    rounds = [[timeit.timeit(call, number=CALLS) for call in calls] for _ in range(ROUNDS)]
    return [min(times) / CALLS * 1e6 for times in zip(*rounds, strict=True)]


def with_backward(call: Callable[[], Any], inputs: Sequence[torch.Tensor], dy: torch.Tensor) -> None:
    result = call()
    torch.autograd.grad(result[0] if isinstance(result, tuple) else result, inputs, dy)


def to_fp8(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    scale = y.abs().amax(-1, keepdim=True) / 448
    return (y / scale).to(torch.float8_e4m3fn), scale


def report(training: bool) -> None:
    x, residual = (torch.randn(1, 8, requires_grad=training) for _ in range(2))
    weight, bias = (torch.randn(8, requires_grad=training) for _ in range(2))
    # One hidden feature, since the reference multiplies matrices slowly.
    up, down = (torch.randn(shape, requires_grad=training) for shape in ((1, 8), (8, 1)))
    ours, patched, theirs = addnorm.nn.LayerNorm(8), torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)
    our_rms, their_rms = addnorm.nn.RMSNorm(8), torch.nn.RMSNorm(8)
    addnorm.patch(patched)
    dy = torch.randn(1, 8)
    pairs: dict[str, Sequence[Callable[[], Any]]] = {
        "layer_norm": (lambda: addnorm.layer_norm(x, weight, bias), lambda: F.layer_norm(x, (8,), weight, bias)),
        "rms_norm": (lambda: addnorm.rms_norm(x, weight), lambda: F.rms_norm(x, (8,), weight)),
        "add + layer_norm": (
            lambda: addnorm.layer_norm(x, weight, bias, residual=residual),
            lambda: F.layer_norm(x + residual, (8,), weight, bias),
        ),
        "dropout + add + layer_norm": (
            lambda: addnorm.layer_norm(x, weight, bias, residual=residual, dropout=0.1),
            lambda: F.layer_norm(F.dropout(x, 0.1) + residual, (8,), weight, bias),
        ),
        "gate + add + layer_norm": (
            lambda: addnorm.layer_norm(x, weight, bias, residual=residual, gate=weight),
            lambda: F.layer_norm(x * weight + residual, (8,), weight, bias),
        ),
        "layer_norm, with dtype": (
            lambda: addnorm.layer_norm(x, weight, bias, dtype=torch.float32),
            lambda: F.layer_norm(x, (8,), weight, bias).float(),
        ),
        "nn.LayerNorm": (lambda: ours(x), lambda: theirs(x)),
        "nn.RMSNorm": (lambda: our_rms(x), lambda: their_rms(x)),
        "patched LayerNorm": (lambda: patched(x), lambda: theirs(x)),
        "residual_add": (lambda: addnorm.residual_add(x, residual), lambda: x + residual),
        "gate + add": (lambda: addnorm.residual_add(x, residual, gate=weight), lambda: x * weight + residual),
        "swiglu": (lambda: addnorm.swiglu(x, residual), lambda: F.silu(x) * residual),
        "silu": (lambda: addnorm.activation(x, "silu"), lambda: F.silu(x)),
        "gelu_tanh": (lambda: addnorm.gelu(x, "tanh"), lambda: F.gelu(x, approximate="tanh")),
        "ffn": (
            lambda: addnorm.ffn(x, up, None, down, None, "silu"),
            lambda: F.linear(F.silu(F.linear(x, up)), down),
        ),
    }
    if training:
        for name, inputs in (
            ("layer_norm", (x, weight, bias)),
            ("dropout + add + layer_norm", (x, residual, weight, bias)),
            ("swiglu", (x, residual)),
        ):
            pairs[f"{name}, and backward"] = [partial(with_backward, call, inputs, dy) for call in pairs[name]]
    else:
        pairs["layer_norm to FP8"] = (
            lambda: addnorm.layer_norm(x, weight, bias, quantize=FP8),
            lambda: to_fp8(F.layer_norm(x, (8,), weight, bias)),
        )
        y = torch.empty_like(x)
        pairs["raw.layer_norm"] = (
            lambda: addnorm.raw.layer_norm(x=x, weight=weight, bias=bias, y=y),
            pairs["layer_norm"][1],
        )
        pairs["swiglu to FP8"] = lambda: addnorm.swiglu(x, residual, quantize=FP8), lambda: to_fp8(F.silu(x) * residual)
    print(f"{'With autograd' if training else 'Inference':42} addnorm   torch  excess  (us)")
    with torch.set_grad_enabled(training):
        for name, pair in pairs.items():
            own, built_in = microseconds(*pair)
            print(f"  {name:40} {own:7.1f} {built_in:7.1f} {own - built_in:+7.1f}")


if __name__ == "__main__":
    torch.set_num_threads(1)
    report(training=False)
    report(training=True)
