"""8-bit output, made in the same pass as the result."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._flags import CODES_TYPE, GROUP_MAJOR, POWER_OF_TWO, SCALING, choose, chosen
from ._route import Route

_GROUP_COLUMNS = {"per_32": 32, "per_64": 64, "per_128": 128}


class Quantization(NamedTuple):
    """How to quantise: codes = saturate(round(y / scale))."""

    dtype: torch.dtype = torch.float8_e4m3fn  # Or float8_e5m2 or int8.
    # "per_row", "per_32", "per_64" or "per_128" to find the scales; or the one scale to use, as an fp32 tensor.
    scale: str | Tensor = "per_row"
    amax: Tensor | None = None  # One fp32 element, which is raised to the largest magnitude in y.
    cap: float | None = None  # The largest magnitude that a scale is found from.
    min_scale: float | None = None
    power_of_two: bool = False  # Round each scale up to one.
    group_major: bool = False  # Store the scales with the rows adjacent.


class Quantized(NamedTuple):
    """y is about codes * scale. Scales that were found have y's shape, with a column for each group."""

    codes: Tensor
    scale: Tensor


def prepare(route: Route, tensors: Sequence[Tensor | None], how: Quantization) -> tuple[Any, int, tuple[Any, ...]]:
    """What to call; more flags for it; and its given_scale, amax, cap and min_scale."""
    op, tracked = route(tensors)
    if tracked:
        raise RuntimeError("quantised output has no gradient, but a tensor requires one; call it under torch.no_grad()")
    dtype, scale, amax, cap, min_scale, power_of_two, group_major = how
    flags = choose(CODES_TYPE, "the codes' dtype", dtype)
    if power_of_two:
        flags += POWER_OF_TWO
    if group_major:
        flags += GROUP_MAJOR
    if isinstance(scale, str):
        return op, flags + choose(SCALING, "scaling", scale), (None, amax, cap, min_scale)
    return op, flags, (scale, amax, cap, min_scale)


def result(codes: Tensor, scale: Tensor | None, how: Quantization) -> Quantized:
    return Quantized(codes, how.scale if scale is None else scale)  # type: ignore[arg-type]


def fake(flags: int, x: Tensor, columns: int) -> tuple[Tensor, Tensor | None]:
    """The codes for x's rows, and any scales that the call finds."""
    rows, scaling = x.shape[:-1], chosen(SCALING, flags)
    codes = x.new_empty(size=(*rows, columns), dtype=chosen(CODES_TYPE, flags))
    if scaling is None:
        return codes, None
    groups = 1 if scaling == "per_row" else (columns + _GROUP_COLUMNS[scaling] - 1) // _GROUP_COLUMNS[scaling]
    if flags & GROUP_MAJOR:
        return codes, x.new_empty(size=(groups, *rows), dtype=torch.float32).movedim(0, -1)
    return codes, x.new_empty(size=(*rows, groups), dtype=torch.float32)
