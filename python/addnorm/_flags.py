"""A call's switches, enums and types, added up into the one integer that the operators take. As in flags.hpp."""

from collections.abc import Iterable
from functools import reduce
from numbers import Integral
from operator import or_
from typing import Any, NoReturn

import torch

(
    TRAINING,
    SERIAL_LAUNCH,
    CENTERED,
    ZERO_CENTERED_WEIGHT,
    UNROUNDED_SUM,
    ROUND_NORMALIZED,
    ROUND_WEIGHTED,
    PACKED,
    ROUND_BEFORE_GATE,
    IN_OUT,
    TF32,
    POWER_OF_TWO,
    GROUP_MAJOR,
) = (1 << bit for bit in range(13))


def _field(bit: int, values: Iterable[Any], first: int = 0) -> dict[Any, int]:
    return {value: number << bit for number, value in enumerate(values, first)}


FN = _field(13, ("gelu", "gelu_tanh", "tanh", "sigmoid", "relu", "relu_squared", "silu"))
Y_TYPE, SUM_TYPE, X_TYPE, RESIDUAL_TYPE = (
    _field(bit, (None, torch.float32, torch.float16, torch.bfloat16)) for bit in (16, 19, 28, 31)
)
CODES_TYPE = _field(22, (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8), first=4)
SCALING = _field(25, ("per_row", "per_32", "per_64", "per_128"), first=1)
LAYOUT = {"out_in": 0, "in_out": IN_OUT}
_SM, _MOST_SMS = 1 << 34, (1 << 29) - 1


def refuse(field: dict[Any, int], name: str, value: Any) -> NoReturn:
    raise ValueError(f"{name} is {value!r}; it must be one of {', '.join(map(str, field))}")


def choose(field: dict[Any, int], name: str, value: Any) -> int:
    return field[value] if value in field else refuse(field, name, value)


def chosen(field: dict[Any, int], flags: int) -> Any:
    """The value that the flags hold, if any."""
    mask = reduce(or_, field.values())
    return next((value for value, bits in field.items() if flags & mask == bits), None)


def launch_option(name: str, value: Any) -> int:
    """For the options that every call has, and for unknown ones."""
    if name == "dependent_launch":
        return 0 if value else SERIAL_LAUNCH
    if name != "sm_margin":
        raise TypeError(f"there is no option '{name}'")
    if not isinstance(value, Integral) or not 0 <= int(value) <= _MOST_SMS:
        raise ValueError(f"sm_margin is {value!r}; it must be an integer from 0 to less than the number of SMs")
    return int(value) * _SM
