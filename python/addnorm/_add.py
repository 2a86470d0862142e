"""The residual add, alone and as the norms' first step.

After the residual the operators take a `branch`, which is x_bias and gate, and then the `rest` of branch_members in
run.hpp: residual_scale, dropout, device_seed and what else an Rng holds. Each is empty where a call can do without it.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypedDict

import torch
from torch import Tensor

from . import _rng
from ._autograd import dense_like, gradients_like, refuse_second_derivative, wanted
from ._flags import RESIDUAL_TYPE, SUM_TYPE, X_TYPE, choose, chosen, launch_option
from ._library import forms, ops
from ._rng import Rng
from ._route import Route, router
from ._shapes import MAX_RANK, Operands, adapt

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AddOptions(TypedDict, total=False):
    """sum = residual_scale * residual + gate * dropout(x + x_bias)"""

    x_bias: Tensor | None
    gate: Tensor | None
    residual_scale: float
    dropout: float  # The probability of dropping an element. Pass the functions 0 in evaluation.
    rng: Rng | None  # By default a seed is drawn from torch's generator.
    dtype: torch.dtype | None  # The first result's. By default the type of x + residual.
    sm_margin: int  # SMs that backward leaves free.
    dependent_launch: bool


def residual_add(x: Tensor, residual: Tensor | None = None, **options: "Unpack[AddOptions]") -> Tensor:
    """residual_scale * residual + gate * dropout(x + x_bias), in one pass."""
    return _add(x, residual, options)


def dropout_mask(shape: Sequence[int], dropout: float, rng: Rng, device: torch.device | str | None = None) -> Tensor:
    """For debugging: True where a call on this shape with this Rng keeps an element."""

    def call(mask: Tensor, _: Operands, rng: Rng | None) -> Tensor:
        assert rng is not None
        ops.dropout_mask.default(mask=mask, dropout=dropout, **_rng.members(rng))
        return mask.bool()

    return adapt(call, torch.empty(shape, dtype=torch.float16, device=device), (), rng)


def dropout_rng(x: Tensor, options: Any) -> Rng | None:
    if options.get("dropout", 0) == 0:
        return None
    rng = options.get("rng")
    return Rng(_rng.draw_seed(x.device)) if rng is None else rng


def rest_of_branch(x: Tensor, residual_scale: float, dropout: float, rng: Rng | None) -> tuple[Any, ...]:
    if dropout == 0:
        return residual_scale, None, None
    if rng is None:
        return residual_scale, dropout, _rng.draw_seed(x.device)
    return residual_scale, dropout, *_rng.arguments(rng)


def routes(name: str, fake: Any, function: Any = None) -> tuple[Route, dict[int, Route]]:
    """For an operator's form without a branch; and for the others, by the length of `rest`."""
    plain, *others = forms(name, fake)
    shortest = len(others[0]._schema.arguments)
    return router(plain, function), {len(op._schema.arguments) - shortest: router(op, function) for op in others}


def _add(x: Tensor, residual: Tensor | None, options: Any, adapted: bool = False) -> Tensor:
    if (type(x) is not Tensor or x.ndim > MAX_RANK) and not adapted:
        return _adapt(x, residual, options)
    if not options:
        op, apply = _route((x, residual))
        return op(0, x, residual) if apply is None else apply((op, 0, ()), x, residual)
    flags = 0
    x_bias = gate = rng = None
    residual_scale, dropout = 1.0, 0.0
    for name in options:
        value = options[name]
        match name:
            case "dropout":
                dropout = value
            case "gate":
                gate = value
            case "x_bias":
                x_bias = value
            case "rng":
                rng = value
            case "residual_scale":
                residual_scale = value
            case "dtype":
                flags += choose(SUM_TYPE, name, value)
            case _:
                flags += launch_option(name, value)
    rest = rest_of_branch(x, residual_scale, dropout, rng) if dropout != 0.0 or residual_scale != 1.0 else ()
    op, apply = _branch_routes[len(rest)]((x, residual, x_bias, gate))
    if apply is not None:
        return apply((op, flags, rest), x, residual, x_bias, gate)
    return op(flags, x, residual, x_bias, gate, *rest)


def _adapt(x: Tensor, residual: Tensor | None, options: Any) -> Tensor:
    def call(x: Tensor, operands: Operands, rng: Rng | None) -> Tensor:
        residual, x_bias, gate = operands
        return _add(x, residual, {**options, "x_bias": x_bias, "gate": gate, "rng": rng}, adapted=True)

    operands = residual, options.get("x_bias"), options.get("gate")
    return adapt(call, x, operands, dropout_rng(x, options), elementwise=True)


def given_words(rest: tuple[Any, ...]) -> Operands:
    """The caller's device_seed and device_offset, which are saved so that autograd notices a change."""
    return rest[2:4] if len(rest) > 3 else ()


def gradient_types(x_dtype: torch.dtype | None, residual_dtype: torch.dtype | None) -> int:
    """Backward's flags. dresidual has x's shape: autograd sums it where the residual was broadcast."""
    return choose(X_TYPE, "x's dtype", x_dtype) + choose(RESIDUAL_TYPE, "residual's dtype", residual_dtype)


def gradient_arguments(saved: Operands, needs: Sequence[bool], rest: Sequence[Any]) -> tuple[Any, ...]:
    """As in branch_gradient_members of results.cpp. `saved` starts with x, if dgate needs it, x_bias and gate."""
    return (*wanted(saved[1:3], needs), *saved[:3], *rest)


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, constants: Any, x: Tensor, residual: Tensor | None, *branch: Any) -> Tensor:
        op, flags, rest = constants
        ctx.constants = flags, rest, x.dtype, None if residual is None else residual.dtype
        if not branch:
            return op(flags, x, residual)
        x_bias, gate = branch
        for_dgate = x if gate is not None and gate.requires_grad else None
        ctx.save_for_backward(for_dgate, x_bias, gate, *(given_words(rest) if rest else ()))
        return op(flags, x, residual, x_bias, gate, *rest)

    @staticmethod
    def backward(ctx: Any, dsum: Tensor) -> Any:
        refuse_second_derivative()
        flags, rest, x_dtype, residual_dtype = ctx.constants
        _, _, for_residual, *for_branch = ctx.needs_input_grad
        flags += gradient_types(x_dtype, residual_dtype if for_residual else None)
        branch = gradient_arguments(ctx.saved_tensors, for_branch, rest) if for_branch else ()
        dx, dresidual, *dbranch = _gradients(flags, dsum, *branch)
        if for_residual and dresidual is None:
            dresidual = dx
        return None, dx, dresidual, *(dbranch if branch else ())


def added_dtype(x: Tensor, residual: Tensor | None) -> torch.dtype:
    return x.dtype if residual is None or residual.dtype == x.dtype else torch.float32


def changes_x(x_bias: Any, gate: Any, residual_scale: Any, dropout: Any, *_: Any) -> bool:
    return x_bias is not None or gate is not None or bool(dropout)


def _fake_results(flags: int, x: Tensor, residual: Tensor | None, *_: Any) -> Tensor:
    return dense_like(x, chosen(SUM_TYPE, flags) or added_dtype(x, residual))


def fake_gradients(flags: int, total: Tensor, like_dx_bias: Any, like_dgate: Any, x: Any, *branch: Any) -> Any:
    _, gate, residual_scale, dropout, *_ = branch
    x_dtype, residual_dtype = chosen(X_TYPE, flags) or total.dtype, chosen(RESIDUAL_TYPE, flags)
    differs = residual_dtype != x_dtype or gate is not None or dropout or residual_scale not in (None, 1)
    dresidual = dense_like(total, residual_dtype) if residual_dtype is not None and differs else None
    return dense_like(total, x_dtype), dresidual, *gradients_like(like_dx_bias, like_dgate)


_route, _branch_routes = routes("add_results", _fake_results, _Add)
(_gradients,) = forms("add_gradients", fake_gradients)
