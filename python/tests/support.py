"""Holds a call, and its gradients, to the same formula in plain PyTorch in float64."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import addnorm

# A few roundings of each type, relative to the largest expected magnitude.
TOLERANCE = {torch.float32: 1e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "tanh": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": F.relu,
    "relu_squared": lambda x: F.relu(x).square(),
    "silu": F.silu,
}

# A call through each form of the operators, and its inputs' shapes for n samples. Some draw a seed for dropout.
CASES: dict[str, tuple[Callable[..., Any], Callable[[int], list[tuple[int, ...]]]]] = {
    "norm": (addnorm.layer_norm, lambda n: [(n, 4, 16), (16,), (16,)]),
    "add + norm": (lambda x, r, w: addnorm.rms_norm(x, w, residual=r), lambda n: [(n, 4, 16), (n, 4, 16), (16,)]),
    "dropout + add + norm": (
        lambda x, r, w: addnorm.layer_norm(x, w, residual=r, dropout=0.25),
        lambda n: [(n, 4, 16), (n, 4, 16), (16,)],
    ),
    "norm of five axes": (addnorm.rms_norm, lambda n: [(n, 3, 2, 2, 16), (16,)]),
    "full norm": (
        lambda x, r, w, b, g: addnorm.layer_norm(x, w, residual=r, x_bias=b, gate=g, dropout=0.25),
        lambda n: [(n, 4, 16), (4, 16), (16,), (16,), (n, 1, 16)],
    ),
    "gated norm": (lambda x, g: addnorm.rms_norm(x, gate=g, sm_margin=1), lambda n: [(n, 4, 16), (n, 1, 16)]),
    "norm with an Rng": (
        lambda x, w: addnorm.layer_norm(x, w, dropout=0.25, rng=addnorm.Rng(2**63, 3), dtype=torch.float32),
        lambda n: [(n, 4, 16), (16,)],
    ),
    "add": (addnorm.residual_add, lambda n: [(n, 4, 16), (n, 4, 16)]),
    "gated add": (lambda x, r, g: addnorm.residual_add(x, r, gate=g), lambda n: [(n, 4, 16), (4, 16), (16,)]),
    "dropout + add": (lambda x, r: addnorm.residual_add(x, r, dropout=0.5), lambda n: [(n, 4, 16), (n, 4, 16)]),
    "add of five axes": (
        lambda x, r: addnorm.residual_add(x, r, residual_scale=2.0, dropout=0.5),
        lambda n: [(n, 3, 2, 2, 16), (n, 1, 2, 2, 16)],
    ),
    "activation": (addnorm.gelu, lambda n: [(n, 4, 16)]),
    "gated activation": (addnorm.swiglu, lambda n: [(n, 4, 16), (n, 4, 16)]),
    "biased activation": (lambda x, b, u: addnorm.geglu(x, u, bias=b), lambda n: [(n, 4, 16), (16,), (n, 4, 16)]),
    "packed activation": (lambda x, b: addnorm.swiglu(x, bias=b), lambda n: [(n, 4, 16), (16,)]),
    "full activation": (lambda x, u, b: addnorm.swiglu(x, u, up_bias=b), lambda n: [(n, 4, 16), (n, 4, 16), (16,)]),
    "ffn": (addnorm.ffn, lambda n: [(n, 4, 16), (24, 16), (24,), (8, 24), (8,)]),
}


def leaf(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.randn(shape).to(dtype).requires_grad_()


def misaligned(tensor: Tensor) -> Tensor:
    """A copy at an odd address, as a weight mapped from a file may be."""
    mapped = torch.frombuffer(bytearray(tensor.nbytes + 1), dtype=tensor.dtype, offset=1).view(tensor.shape)
    return mapped.copy_(tensor.detach()).requires_grad_(tensor.requires_grad)


def normalize(x: Tensor, centered: bool, eps: float = 1e-5) -> Tensor:
    x = x - x.mean(-1, keepdim=True) if centered else x
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def as_tuple(result: Any) -> tuple[Tensor, ...]:
    return (result,) if isinstance(result, Tensor) else tuple(result)


def assert_near(actual: Tensor, expected: Tensor, dtype: torch.dtype = torch.float32) -> None:
    bound = TOLERANCE[dtype] * float(expected.detach().abs().max())
    torch.testing.assert_close(actual.double(), expected.double(), rtol=0, atol=bound)


def assert_equal(actual: Any, expected: Any) -> None:
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def with_gradients(call: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """The results, then the inputs' gradients for fixed gradients of the results that every type holds exactly."""
    results = as_tuple(call(*inputs))
    generator = torch.Generator().manual_seed(1)
    seeds = [(torch.randint(-16, 17, result.shape, generator=generator) / 8).to(result.dtype) for result in results]
    return *results, *torch.autograd.grad(results, inputs, seeds)


def check(
    ours: Callable[..., Any], formula: Callable[..., Any], *inputs: Tensor, via: torch.dtype = torch.float32
) -> None:
    """Also checks that inference gives the bits that training does. `via` is the type of any hidden intermediate."""
    actual = with_gradients(ours, inputs)
    expected = with_gradients(formula, [tensor.detach().double().requires_grad_() for tensor in inputs])
    coarsest = max(via, *(tensor.dtype for tensor in actual), key=TOLERANCE.__getitem__)
    for got, wanted in zip(actual, expected, strict=True):
        assert_near(got, wanted, coarsest)
    with torch.no_grad():
        assert_equal(as_tuple(ours(*inputs)), actual[: -len(inputs)])


def seeded(call: Callable[..., Any], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """with_gradients, from the same state of torch's generator every time."""
    torch.manual_seed(2)
    return with_gradients(call, inputs)
