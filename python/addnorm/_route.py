"""Chooses how a call reaches its operator. Every way leads through PyTorch's dispatcher."""

from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import torch
from torch import Tensor, is_grad_enabled
from torch.autograd import Function, forward_ad
from torch.compiler import is_dynamo_compiling
from torch.overrides import has_torch_function

_transforms_active = torch._C._are_functorch_transforms_active
any_autocast = torch._C._is_any_autocast_enabled  # Quicker than asking about one device.

Route = Callable[[Sequence[Tensor | None]], tuple[Any, Any]]


def router(op: Any, function: type[Function] | None = None) -> Route:
    """A function from a call's tensors, x first, to what to call for `op` and to None.

    Where autograd must see the call, `function.apply` takes None's place; or True, if there is no function.
    """
    # Eager mode leaves out what serves only __torch_function__ in the one, and torch.func in the other: 0.5 and 3 us.
    quick_op = MethodType(torch._C._dispatch_call_boxed, op._handle)
    quick_apply = function is None or super(Function, function).apply  # type: ignore[misc]
    if_tracked, if_untracked = (quick_op, quick_apply), (quick_op, None)

    def route(tensors: Any) -> tuple[Any, Any]:
        if _transforms_active():
            raise NotImplementedError("addnorm does not work under the transforms of torch.func")
        tracked = is_grad_enabled() and (tensors[0].requires_grad or _any_requires_grad(tensors))
        tracked = tracked or forward_ad._current_level >= 0  # So that autograd refuses forward mode.
        compiling = is_dynamo_compiling()
        if not compiling and not has_torch_function(tensors):  # torch.export always has a __torch_function__ mode.
            return if_tracked if tracked else if_untracked
        if not tracked:
            return op, None
        if torch.compiler._is_exporting_flag:  # Under torch.compile, is_exporting() is true as well.
            raise NotImplementedError(
                "an exported program would lose addnorm's gradients; export under torch.no_grad()"
            )
        return op, function.apply if compiling and function is not None else quick_apply

    return route


def _any_requires_grad(tensors: Sequence[Tensor | None]) -> bool:
    try:
        for tensor in tensors:
            if tensor is not None and tensor.requires_grad:
                return True
    except AttributeError:
        raise TypeError(f"an operand is {tensor!r}; it must be a tensor or None") from None
    return False
