"""Brings a call on any tensor down to what the library takes: plain tensors of at most four axes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from . import _rng
from ._quantize import Quantized
from ._rng import Rng

MAX_RANK = 4

Operands = Sequence[Tensor | None]
Call = Callable[[Tensor, Operands, Rng | None], Any]


def is_distributed(tensor: Tensor | None) -> bool:
    """Whether it is a DTensor, whose module takes a second to import."""
    return type(tensor) is not Tensor and hasattr(tensor, "placements")


def map_results(change: Callable[[Tensor], Tensor], result: Any, given_scale: bool) -> Any:
    """Changes each tensor that has x's rows."""
    if isinstance(result, Quantized):
        return Quantized(change(result.codes), result.scale if given_scale else change(result.scale))
    if isinstance(result, tuple):
        return tuple(map_results(change, part, given_scale) for part in result)
    return change(result)


def adapt(
    call: Call,
    x: Tensor,
    operands: Operands,
    rng: Rng | None = None,
    *,
    elementwise: bool = False,
    broadcast: bool = True,
    quantize: Any = None,
) -> Any:
    """call(x, operands, rng), for a call that treats each of x's rows alone, or each element.

    The operands broadcast against x; or without `broadcast`, every row needs all of them.
    To save time, callers skip this where x is a plain Tensor of at most MAX_RANK axes.
    """
    given_scale = quantize is not None and isinstance(quantize.scale, Tensor)

    def folded(x: Tensor, operands: Operands, rng: Rng | None) -> Any:
        last = x.dim() - MAX_RANK
        if last <= 0:
            return call(x, operands, rng)
        outer = x.shape[: last + 1]
        if broadcast:
            operands = [_fold(operand, outer) for operand in operands]
        result = call(x.flatten(0, last), operands, None if rng is None else _rng.flatten(rng, x.shape, 0, last))
        return map_results(lambda tensor: tensor.unflatten(0, outer), result, given_scale)

    if not is_distributed(x):
        return folded(x, operands, rng)
    if quantize is not None and quantize.amax is not None:
        raise NotImplementedError("amax would differ between a DTensor's ranks; quantise the local tensor instead")
    from ._distributed import on_shards

    split_columns = elementwise and quantize is None
    return on_shards(folded, x, operands, rng, split_columns, broadcast, given_scale)


def _fold(operand: Tensor | None, outer: Sequence[int]) -> Tensor | None:
    if operand is None or operand.dim() < MAX_RANK:
        return operand
    own, inner = operand.shape[: 1 - MAX_RANK], operand.shape[1 - MAX_RANK :]
    if any(extent != 1 for extent in own):
        operand = operand.expand(*outer, *inner)
    return operand.flatten(0, -MAX_RANK)
