"""Which random numbers a call uses."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._library import host


def _as_int64(word: int) -> int:
    if not -(2**63) <= word < 2**64:
        raise ValueError(f"an Rng's numbers must fit in 64 bits, and {word} does not")
    return word - 2**64 if word >= 2**63 else word


class Rng(NamedTuple):
    """A plain value that no call changes: one Rng gives the same numbers every time.

    `seed` and `offset` may be int64 tensors of one element on the call's device, which are read when the kernel runs.
    """

    seed: int | Tensor = 0
    offset: int | Tensor = 0
    substream: int = 0
    global_shape: tuple[int, ...] = ()
    origin: tuple[int, ...] = ()

    def fork(self, key: int | str) -> "Rng":
        """The same Rng on a substream of its own, for one parameter or one dropout site."""
        parent = _as_int64(self.substream)
        child = host.fork_name(parent, key) if isinstance(key, str) else host.fork_number(parent, _as_int64(key))
        return self._replace(substream=child)

    def shard(self, whole: Sequence[int], first: Sequence[int]) -> "Rng":
        """The same Rng for the part of a tensor of shape `whole` that starts at index `first`."""
        return Rng(self.seed, self.offset, self.substream, tuple(whole), tuple(first))


def draw_seed(device: torch.device, generator: torch.Generator | None = None) -> Tensor:
    """An ordinary random op, which torch.manual_seed, checkpointing and CUDA graphs all know how to repeat."""
    if generator is None:
        return torch.randint(2**63 - 1, (1,), device=device)
    return torch.randint(2**63 - 1, (1,), device=generator.device, generator=generator).to(device)


def flatten(rng: Rng, shape: Sequence[int], first: int, last: int) -> Rng:
    """The Rng for `tensor.flatten(first, last)`, where the tensor has this shape."""
    whole, origin = rng.global_shape, rng.origin or (0,) * len(shape)
    if not whole:
        return rng
    inner = slice(first + 1, last + 1)
    if (
        len(whole) != len(shape)
        or len(origin) != len(shape)
        or whole[inner] != tuple(shape[inner])
        or any(origin[inner])
    ):
        raise NotImplementedError(
            f"a shard of shape {list(shape)} has more than four axes, so it must span axes {first + 1} to {last} of "
            f"the whole, which has shape {list(whole)}"
        )
    size = math.prod(whole[inner])
    return rng.shard(
        (*whole[:first], whole[first] * size, *whole[last + 1 :]),
        (*origin[:first], origin[first] * size, *origin[last + 1 :]),
    )


def arguments(rng: Rng) -> tuple[Any, ...]:
    """The operators' device_seed and device_offset, and then their seed, offset, substream, global_shape and origin."""
    seed, offset = rng.seed, rng.offset
    device_seed, seed = (seed, 0) if isinstance(seed, Tensor) else (None, _as_int64(seed))
    device_offset, offset = (offset, 0) if isinstance(offset, Tensor) else (None, _as_int64(offset))
    numbers = seed, offset, _as_int64(rng.substream), rng.global_shape or None, rng.origin or None
    return device_seed, device_offset, *numbers


def members(rng: Rng) -> dict[str, Any]:
    names = "device_seed", "device_offset", "seed", "offset", "substream", "global_shape", "origin"
    return dict(zip(names, arguments(rng), strict=True))
