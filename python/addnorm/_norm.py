"""LayerNorm and RMSNorm."""

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from . import _add, _quantize
from ._add import AddOptions, added_dtype
from ._autograd import dense_like, gradients_like, refuse_second_derivative
from ._flags import (
    CENTERED,
    ROUND_NORMALIZED,
    ROUND_WEIGHTED,
    SUM_TYPE,
    TRAINING,
    UNROUNDED_SUM,
    Y_TYPE,
    ZERO_CENTERED_WEIGHT,
    choose,
    chosen,
    launch_option,
    refuse,
)
from ._library import forms
from ._quantize import Quantization
from ._rng import Rng
from ._route import any_autocast
from ._shapes import MAX_RANK, Operands, adapt

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Whether CUDA's autocast makes fp32 of the results of torch's rms_norm and layer_norm. It depends on the version.
_AUTOCAST_WIDENS = tuple(
    torch._C._dispatch_has_kernel_for_dispatch_key(name, "AutocastCUDA")
    for name in ("aten::rms_norm", "aten::layer_norm")
)


class NormOptions(AddOptions, total=False):
    round_sum: bool  # Round the sum to its type before the statistics. On by default.
    round_weighted: bool  # Round to y's type before the bias.
    sum_dtype: torch.dtype | None  # By default the type of x + residual.
    quantize: Quantization | None  # Return a Quantized in y's place.


def layer_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    zero_centered_weight: bool = False,
    round_normalized: bool = False,
    **options: "Unpack[NormOptions]",
) -> Any:
    """LayerNorm of x + residual over the last axis. Returns y, or with a residual (y, x + residual).

    Every operand broadcasts against x and has its own dtype. `zero_centered_weight` multiplies by 1 + weight, as Gemma
    does, and `round_normalized` rounds to y's type before the weight, as Llama does. NormOptions has the rest.
    """
    return norm(CENTERED, x, residual, weight, bias, eps, zero_centered_weight, round_normalized, options)


def rms_norm(
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    residual: Tensor | None = None,
    zero_centered_weight: bool = False,
    round_normalized: bool = False,
    **options: "Unpack[NormOptions]",
) -> Any:
    """The same as layer_norm, with the mean taken as 0."""
    return norm(0, x, residual, weight, bias, eps, zero_centered_weight, round_normalized, options)


def norm(
    flags: int,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    zero_centered_weight: bool,
    round_normalized: bool,
    options: Any,
    adapted: bool = False,
) -> Any:
    """Either norm: the flags are CENTERED or 0. One function, since each call or `*` on the way costs 0.1 to 0.3 us."""
    if zero_centered_weight:
        flags += ZERO_CENTERED_WEIGHT
    if round_normalized:
        flags += ROUND_NORMALIZED
    if (type(x) is not Tensor or x.ndim > MAX_RANK) and not adapted:
        return _adapt(flags, x, residual, weight, bias, eps, options)
    if any_autocast() and _autocast_widens(flags, x, options):
        flags += Y_TYPE[torch.float32]
    if options:
        x_bias = gate = rng = quantize = None
        residual_scale, dropout = 1.0, 0.0
        for name in options:  # Quicker than keywords with defaults, which cost time when they are not given.
            value = options[name]
            match name:
                case "dtype":
                    flags += Y_TYPE[value] if value in Y_TYPE else refuse(Y_TYPE, name, value)
                case "dropout":
                    dropout = value
                case "gate":
                    gate = value
                case "x_bias":
                    x_bias = value
                case "quantize":
                    quantize = value
                case "rng":
                    rng = value
                case "residual_scale":
                    residual_scale = value
                case "sum_dtype":
                    flags += choose(SUM_TYPE, name, value)
                case "round_sum":
                    flags += 0 if value else UNROUNDED_SUM
                case "round_weighted":
                    flags += ROUND_WEIGHTED if value else 0
                case _:
                    flags += launch_option(name, value)
        rest = _add.rest_of_branch(x, residual_scale, dropout, rng) if dropout != 0.0 or residual_scale != 1.0 else ()
        if quantize is not None:
            return _quantized(flags, eps, (x, weight, bias, residual), x_bias, gate, rest, quantize)
        if x_bias is not None or gate is not None or rest:
            op, apply = _branch_routes[len(rest)]((x, weight, bias, residual, x_bias, gate))
            if apply is not None:
                return apply((op, flags + TRAINING, eps, rest), x, weight, bias, residual, x_bias, gate)
            y, total, _ = op(flags, eps, x, weight, bias, residual, x_bias, gate, *rest)
            return y if residual is None else (y, total)
    op, apply = _route((x, weight, bias, residual))
    if apply is not None:
        return apply((op, flags + TRAINING, eps, None), x, weight, bias, residual)
    y, total, _ = op(flags, eps, x, weight, bias, residual)
    return y if residual is None else (y, total)


def _quantized(flags: int, eps: float, tensors: Any, x_bias: Any, gate: Any, rest: Any, how: Quantization) -> Any:
    route = _code_route
    branch: Operands = ()
    if x_bias is not None or gate is not None or rest:
        route, branch = _branch_code_routes[len(rest)], (x_bias, gate)
    op, more, scale = _quantize.prepare(route, (*tensors, *branch), how)
    codes, total, found = op(flags + more, eps, *tensors, *scale, *branch, *rest)
    quantized = _quantize.result(codes, found, how)
    return quantized if tensors[3] is None else (quantized, total)


def _autocast_widens(flags: int, x: Tensor, options: Any) -> bool:
    """Whether y is fp32 by default, as torch's is under CUDA's autocast."""
    by_default = not options or (options.get("dtype") is None and options.get("quantize") is None)
    return by_default and x.is_cuda and torch.is_autocast_enabled() and _AUTOCAST_WIDENS[1 if flags & CENTERED else 0]


def _adapt(
    flags: int, x: Tensor, residual: Tensor | None, weight: Tensor | None, bias: Tensor | None, eps: float, options: Any
) -> Any:
    def call(x: Tensor, operands: Operands, rng: Rng | None) -> Any:
        residual, weight, bias, x_bias, gate = operands
        local = {**options, "x_bias": x_bias, "gate": gate, "rng": rng}
        return norm(flags, x, residual, weight, bias, eps, False, False, local, adapted=True)

    operands = residual, weight, bias, options.get("x_bias"), options.get("gate")
    return adapt(call, x, operands, _add.dropout_rng(x, options), quantize=options.get("quantize"))


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        constants: Any,
        x: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        residual: Tensor | None,
        x_bias: Tensor | None = None,
        gate: Tensor | None = None,
    ) -> Any:
        op, flags, eps, rest = ctx.constants = constants
        if rest is None:  # There is no branch.
            y, total, statistics = op(flags, eps, x, weight, bias, residual)
            saved: Any = x if total is None else total, statistics, weight, bias
        else:
            y, total, statistics = op(flags, eps, x, weight, bias, residual, x_bias, gate, *rest)
            for_dgate = x if gate is not None and gate.requires_grad else None
            saved = x if total is None else total, statistics, weight, bias, for_dgate, x_bias, gate
            if rest:
                saved += _add.given_words(rest)
        compiling = is_dynamo_compiling()
        if compiling:
            ctx.save_for_backward(*saved)
        else:
            ctx.to_save = saved  # All that save_for_backward does.
        if residual is None:
            ctx.dtypes = (None, None) if total is None else (x.dtype, None)
            return y
        ctx.dtypes = x.dtype, residual.dtype
        if not compiling:  # An unused result's gradient arrives as None. torch.compile cannot trace this.
            ctx.set_materialize_grads(False)
        return y, total

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, dsum: Tensor | None = None) -> Any:
        refuse_second_derivative()
        total, statistics, weight, bias, *saved = ctx.saved_tensors
        _, flags, eps, rest = ctx.constants
        x_dtype, residual_dtype = ctx.dtypes
        _, _, for_weight, for_bias, for_residual, *for_branch = ctx.needs_input_grad
        flags += _add.gradient_types(x_dtype, residual_dtype if for_residual else None)
        if dy is None:
            dy = total.new_zeros(()).expand_as(total)
        like = weight if for_weight else None, bias if for_bias else None
        branch = () if rest is None else _add.gradient_arguments(saved, for_branch, rest)
        dx, dresidual, *dbranch, dweight, dbias = _gradients(
            flags, eps, dy, total, statistics, dsum, weight, *like, *branch
        )
        if for_residual and dresidual is None:
            dresidual = dx
        return None, dx, dweight, dbias, dresidual, *(dbranch if branch else ())


def _fake_sum(flags: int, x: Tensor, residual: Tensor | None, changes_x: bool) -> Tensor | None:
    dtype = chosen(SUM_TYPE, flags) or added_dtype(x, residual)
    keeps = residual is not None or dtype != x.dtype or (flags & TRAINING and changes_x)
    return dense_like(x, dtype) if keeps else None


def _fake_results(flags: int, eps: float, x: Tensor, weight: Any, bias: Any, residual: Any, *branch: Any) -> Any:
    y = dense_like(x, chosen(Y_TYPE, flags) or added_dtype(x, residual))
    shape = 2 if flags & CENTERED else 1, math.prod(x.shape[:-1])
    statistics = x.new_empty(size=shape, dtype=torch.float32) if flags & TRAINING else None
    return y, _fake_sum(flags, x, residual, _add.changes_x(*branch)), statistics


def _fake_codes(flags: int, eps: float, x: Tensor, weight: Any, bias: Any, residual: Any, *_: Any) -> Any:
    codes, scale = _quantize.fake(flags, x, x.shape[-1])
    return codes, _fake_sum(flags, x, residual, False), scale


def _fake_gradients(flags: int, eps: float, dy: Tensor, total: Tensor, *arguments: Any) -> Any:
    _statistics, _dsum, _weight, like_dweight, like_dbias, *branch = arguments
    return *_add.fake_gradients(flags, total, *branch), *gradients_like(like_dweight, like_dbias)


_route, _branch_routes = _add.routes("norm_results", _fake_results, _Norm)
_code_route, _branch_code_routes = _add.routes("norm_codes", _fake_codes)
(_gradients,) = forms("norm_gradients", _fake_gradients)
