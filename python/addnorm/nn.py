"""Replacements for torch's norm modules, with the same arguments and state dicts."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._flags import CENTERED
from ._norm import norm

_FP32_EPS = torch.finfo(torch.float32).eps


class _Additions(torch.nn.Module):
    """What both modules add to torch's."""

    weight: Any
    zero_centered_weight: bool
    round_normalized: bool

    def reset_parameters(self) -> None:
        super().reset_parameters()  # type: ignore[misc]
        if self.zero_centered_weight and self.weight is not None:
            torch.nn.init.zeros_(self.weight)

    def extra_repr(self) -> str:
        names = [name for name in ("zero_centered_weight", "round_normalized") if getattr(self, name)]
        return super().extra_repr() + "".join(f", {name}=True" for name in names)


class LayerNorm(_Additions, torch.nn.LayerNorm):
    """torch.nn.LayerNorm. Called with a residual, it returns (norm(x + residual), x + residual).

    The constructor also takes addnorm.layer_norm's `zero_centered_weight`, with which the weight starts at 0, and
    `round_normalized`. A call takes its other options; `dropout` applies only in training mode.
    """

    def __init__(
        self,
        normalized_shape: Any,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        zero_centered_weight: bool = False,
        round_normalized: bool = False,
    ) -> None:
        self.zero_centered_weight, self.round_normalized = zero_centered_weight, round_normalized
        super().__init__(normalized_shape, eps, elementwise_affine, bias, device, dtype)

    def forward(self, input: Tensor, residual: Tensor | None = None, **options: Any) -> Any:
        own, shape = self._parameters, self.normalized_shape
        # Module.__getattr__ is slow. But a subclass may put properties in front, and pruning takes a parameter out.
        weight = own.get("weight") if type(self) is LayerNorm and "bias" in own else None
        if options or weight is None or len(shape) != 1 or shape[0] == 1:  # Else the library checks the input's width.
            return _call(self, CENTERED, input, residual, self.weight, self.bias, self.eps, options)
        zero_centered, rounds = self.zero_centered_weight, self.round_normalized
        return norm(CENTERED, input, residual, weight, own["bias"], self.eps, zero_centered, rounds, options)


class RMSNorm(_Additions, torch.nn.RMSNorm):
    """torch.nn.RMSNorm, with the additions of addnorm.nn.LayerNorm."""

    def __init__(
        self,
        normalized_shape: Any,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
        *,
        zero_centered_weight: bool = False,
        round_normalized: bool = False,
    ) -> None:
        self.zero_centered_weight, self.round_normalized = zero_centered_weight, round_normalized
        super().__init__(normalized_shape, eps, elementwise_affine, device, dtype)

    def forward(self, x: Tensor, residual: Tensor | None = None, **options: Any) -> Any:
        # torch's default is the epsilon of the type that it computes in, which is fp32 for all of ours.
        weight, shape, eps = self.weight, self.normalized_shape, _FP32_EPS if self.eps is None else self.eps
        if options or weight is None or len(shape) != 1 or shape[0] == 1:
            return _call(self, 0, x, residual, weight, None, eps, options)
        return norm(0, x, residual, weight, None, eps, self.zero_centered_weight, self.round_normalized, options)


def _call(
    module: LayerNorm | RMSNorm,
    flags: int,
    x: Tensor,
    residual: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    options: Any,
) -> Any:
    if "dropout" in options and not module.training:
        del options["dropout"]
    shape, zero_centered, rounds = module.normalized_shape, module.zero_centered_weight, module.round_normalized
    if len(shape) == 1 and shape[0] == x.shape[-1]:
        return norm(flags, x, residual, weight, bias, eps, zero_centered, rounds, options)
    if x.shape[-len(shape) :] != shape:
        raise ValueError(f"the input has shape {list(x.shape)}, which does not end in {list(shape)}")
    if options.get("quantize") is not None:
        raise NotImplementedError("quantised output needs a normalized_shape of one axis")
    x, residual, weight, bias = (_join(operand, shape) for operand in (x, residual, weight, bias))
    options = {name: _join(option, shape) for name, option in options.items()}
    result = norm(flags, x, residual, weight, bias, eps, zero_centered, rounds, options)
    return result.unflatten(-1, shape) if residual is None else tuple(part.unflatten(-1, shape) for part in result)


def _join(operand: Any, shape: Sequence[int]) -> Any:
    """Makes one axis of a tensor's normalised ones."""
    if not isinstance(operand, Tensor):
        return operand
    return operand.expand(*operand.shape[: -len(shape)], *shape).flatten(-len(shape))
