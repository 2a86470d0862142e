"""What the autograd functions share."""

from collections.abc import Sequence

import torch
from torch import Tensor, is_grad_enabled


def refuse_second_derivative() -> None:
    """For a backward pass. `once_differentiable` would let a gradient penalty lose its terms silently."""
    if is_grad_enabled():
        raise NotImplementedError(
            "addnorm has no second derivatives, so its backward cannot run with create_graph=True"
        )


def dense_like(tensor: Tensor, dtype: torch.dtype | None = None) -> Tensor:
    return torch.empty_like(tensor, dtype=dtype, memory_format=torch.contiguous_format)


def wanted(tensors: Sequence[Tensor | None], needs: Sequence[bool]) -> list[Tensor | None]:
    """An operator's `like_` arguments: the tensors whose gradients are needed."""
    return [tensor if need else None for tensor, need in zip(tensors, needs, strict=True)]


def gradients_like(*tensors: Tensor | None) -> tuple[Tensor | None, ...]:
    """What an operator returns for its `like_` arguments."""
    return tuple(None if tensor is None else dense_like(tensor) for tensor in tensors)
