"""Finds out what a module computes, by running a copy of it on the CPU against each call that might replace it."""

import contextlib
import copy
import itertools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from ._flags import CENTERED
from ._norm import norm
from ._route import any_autocast

DTYPES = (torch.float32, torch.bfloat16, torch.float16)

# A wrong order changes a fifth of the 16-bit outputs or more; the right one, a few in ten thousand.
MIN_EQUAL_SHARE = 0.995
FP32_TOLERANCE = 1e-5
ELEMENTS = 8192

# All that a norm needs. A clamp, a dropout, a collective or a test of values might not show in the probe's outputs.
FUSED = frozenset({"layer_norm", "rms_norm"})
ALLOWED = FUSED | {
    *("add", "radd", "sub", "rsub", "mul", "rmul", "div", "truediv", "rdiv", "rtruediv", "neg", "reciprocal"),
    *("pow", "square", "sqrt", "rsqrt", "sum", "mean", "var", "var_mean", "std", "norm", "linalg_vector_norm"),
    *("to", "type", "type_as", "float", "contiguous", "dtype", "shape", "size", "dim", "ndim"),
}

Types = tuple[torch.dtype | None, ...]  # The input's, then each parameter's. None is a parameter that is None.


class Mismatch(Exception):
    """Says why a module is none of our norms."""


@dataclass(frozen=True)
class Order:
    """Where a norm rounds, and to which type."""

    dtype: torch.dtype
    round_normalized: bool = False
    round_weighted: bool = False


@dataclass(frozen=True)
class Arithmetic:
    """A module's forward, as a call of ours."""

    centered: bool
    shape: tuple[int, ...]  # What the input's shape must end with.
    axes: int  # How many of the last axes are normalised together.
    parameters: tuple[str, ...]
    weight: str | None
    bias: str | None
    zero_centered: bool
    eps: float | str  # Its value, or the attribute that holds it.
    fused: bool  # Whether forward calls one of torch's norms, for which autocast has rules.
    orders: Mapping[Types, Order]  # Of the types that matched.

    def eps_of(self, module: torch.nn.Module) -> float:
        eps = getattr(module, self.eps) if isinstance(self.eps, str) else self.eps
        return torch.finfo(torch.float32).eps if eps is None else eps  # What None means to torch's RMSNorm.

    def run(self, module: torch.nn.Module, x: Tensor, order: Order) -> Tensor:
        weight = parameter_of(module, self.weight) if self.weight else None
        bias = parameter_of(module, self.bias) if self.bias else None
        options: dict[str, Any] = {"round_weighted": True} if order.round_weighted else {}
        if order.dtype != x.dtype or any_autocast():
            options["dtype"] = order.dtype
        flags, eps = CENTERED if self.centered else 0, self.eps_of(module)
        if self.axes == 1:
            return norm(flags, x, None, weight, bias, eps, self.zero_centered, order.round_normalized, options)
        rows = x.flatten(-self.axes)
        weight, bias = (None if each is None else each.flatten(-self.axes) for each in (weight, bias))
        y = norm(flags, rows, None, weight, bias, eps, self.zero_centered, order.round_normalized, options)
        return y.reshape(x.shape)


def parameter_of(module: torch.nn.Module, name: str) -> Any:
    """Module.__getattr__ is slow, but only it finds what pruning, a parametrization or FSDP has put in its place."""
    own = module._parameters
    return own[name] if name in own else getattr(module, name)


def types_of(module: torch.nn.Module, names: Sequence[str]) -> Types:
    types: Types = ()
    for name in names:
        parameter = parameter_of(module, name)
        types += (None if parameter is None else parameter.dtype,)
    return types


def settings_of(module: torch.nn.Module) -> dict[str, Any]:
    """The attributes that the module has beyond those of every module."""
    return {name: value for name, value in vars(module).items() if name not in _COMMON}


_COMMON = frozenset(vars(torch.nn.Module()))


class _Watch(TorchFunctionMode):
    """Stops a forward before it calls anything that no norm needs."""

    def __init__(self) -> None:
        super().__init__()
        self.fused = False

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        name = (func.__self__ if func.__name__ == "__get__" else func).__name__.strip("_")
        if name not in ALLOWED:
            raise Mismatch(f"its forward uses `{name}`, which a plain norm over the last axes does not")
        self.fused |= name in FUSED
        return func(*args, **(kwargs or {}))


class _Probe:
    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.shapes = {name: tuple(p.shape) for name, p in module._parameters.items() if p is not None}
        self.generator = torch.Generator().manual_seed(0)
        self.watch = _Watch()

    def random(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(*shape, generator=self.generator, dtype=torch.float32, device="cpu")

    def stand_in(self, parameters: Mapping[str, Tensor], **attributes: Any) -> torch.nn.Module:
        """A copy of the module with other parameters, whose forward cannot change the original."""
        twin = object.__new__(type(self.module))
        state = {k: copy.copy(v) if isinstance(v, list | dict | set) else v for k, v in vars(self.module).items()}
        vars(twin).update(state, **attributes)
        vars(twin)["_parameters"].update(parameters)
        return twin

    def random_stand_in(self, dtype: torch.dtype = torch.float32, **attributes: Any) -> torch.nn.Module:
        return self.stand_in({name: self.random(shape).to(dtype) for name, shape in self.shapes.items()}, **attributes)

    def forward(self, twin: torch.nn.Module, x: Tensor) -> Tensor:
        def state() -> object:
            tensors = [x, *(p for p in twin._parameters.values() if p is not None)]
            return [t._version for t in tensors], [(k, id(v), repr(v)) for k, v in settings_of(twin).items()]

        before = state()
        try:
            with warnings.catch_warnings(), self.watch:
                warnings.simplefilter("ignore")  # They would be about our inputs, not the user's.
                y = twin.forward(x)
        except Mismatch:
            raise
        except Exception as error:
            raise Mismatch(f"its forward fails on a {x.dtype} input of shape {list(x.shape)}: {error}") from error
        if state() != before:
            raise Mismatch("its forward changes its input or the module")
        if not isinstance(y, Tensor) or y.shape != x.shape or y.dtype not in DTYPES:
            raise Mismatch("its forward does not return one tensor like its input")
        return y

    def measure_eps(self, guess: Arithmetic, shape: tuple[int, ...], **attributes: float) -> float:
        """From the outputs for a tiny input, where eps decides, and for a huge one, where it has no part."""
        values = {name: torch.full_like(self.random(s), name == guess.weight) for name, s in self.shapes.items()}
        twin = self.stand_in(values, **attributes)
        x = torch.zeros_like(self.random((1, *shape)))
        x[..., 0], x[..., -1] = 1, -1
        tiny, huge = 2.0**-50, 2.0**40
        small, large = (self.forward(twin, x * scale).double().flatten()[0] for scale in (tiny, huge))
        eps = float(((large / small) ** 2 - 1) * tiny**2 * 2 / shape[-1])
        return float(f"{eps:.5g}") if eps > tiny**2 else 0.0

    def find_eps(self, guess: Arithmetic, shape: tuple[int, ...]) -> float | str:
        """The attribute that sets eps, whatever its name; or eps itself, where forward has it built in."""
        eps = self.measure_eps(guess, shape)
        for name, value in settings_of(self.module).items():
            if value is None or isinstance(value, float | int):
                with contextlib.suppress(Mismatch):
                    if eps != 0.25 and self.measure_eps(guess, shape, **{name: 0.25}) == 0.25:
                        return name
        return eps

    def rows(self, guess: Arithmetic, shape: tuple[int, ...], outer: Sequence[int] = ()) -> Tensor:
        """Off centre, and of several sizes, one of them that at which eps matters most."""
        outer = outer or (max(4, ELEMENTS // math.prod(shape)),)
        sizes = self.random((math.prod(outer), *[1] * len(shape))).exp()
        sizes[1::4] = math.sqrt(self.measure_eps(guess, shape)) or 1e-3
        sizes[2::4] = 1000
        return ((self.random((len(sizes), *shape)) + 0.5) * sizes).view(*outer, *shape)

    def order(self, guess: Arithmetic, twin: torch.nn.Module, x: Tensor) -> Order | None:
        theirs = self.forward(twin, x)
        for normalized, weighted in ((False, False), (True, False), (True, True), (False, True)):
            order = Order(theirs.dtype, normalized, weighted)
            if _agree(guess.run(twin, x, order), theirs):
                return order
        return None

    def guesses(self, shape: tuple[int, ...]) -> Iterator[Arithmetic]:
        """Every reading of the parameters as a weight and a bias, in either norm."""
        names = tuple(self.module._parameters)
        for weight, bias in dict.fromkeys(itertools.permutations([*self.shapes, None, None][:2])):
            guess = Arithmetic(False, shape, 1, names, weight, bias, False, 0.0, False, {})
            guess = replace(guess, eps=self.find_eps(guess, shape), fused=self.watch.fused)
            for centered, zero_centered, axes in itertools.product((False, True), (False, True), range(len(shape))):
                if weight or not zero_centered:
                    yield replace(guess, centered=centered, zero_centered=zero_centered, axes=axes + 1)

    def confirm(self, guess: Arithmetic, shape: tuple[int, ...]) -> None:
        """In fp32: at each rank, in both modes, with and without autocast, and backward too."""
        outers: list[tuple[int, ...]] = [(4,), (2, 3), (1, 2, 3), (2, 1, 1, 2)]
        if shape[-1] <= 512:
            outers.append((1, shape[-1], 1))  # Would pass for channels first.
        for outer, (training, autocast) in itertools.product(outers, ((True, False), (False, True))):
            twin = self.random_stand_in(training=training)
            x = self.rows(guess, shape, outer)
            inputs = [t.requires_grad_() for t in (x, *(getattr(twin, name) for name in self.shapes))]
            with torch.autocast("cpu", enabled=autocast):
                theirs = self.forward(twin, x)
            ours = guess.run(twin, x, Order(torch.float32))
            if not _agree(ours, theirs):
                raise Mismatch(f"it computes something else for the shape {list(x.shape)}, or in another mode")
            if not theirs.requires_grad:
                raise Mismatch("it passes no gradient")
            dy = self.random(x.shape)
            gradients = (torch.autograd.grad(y, inputs, dy, materialize_grads=True) for y in (ours, theirs))
            if not all(_close(a, b, 10 * FP32_TOLERANCE) for a, b in zip(*gradients, strict=True)):
                raise Mismatch("its gradients differ from a plain norm's")

    def orders(self, guess: Arithmetic, shape: tuple[int, ...]) -> dict[Types, Order]:
        orders: dict[Types, Order] = {}
        for input_type, parameter_type in itertools.product(DTYPES, repeat=2):
            twin = self.random_stand_in(parameter_type)
            with contextlib.suppress(Mismatch):
                if order := self.order(guess, twin, self.rows(guess, shape).to(input_type)):
                    orders[(input_type, *types_of(twin, guess.parameters))] = order
            if input_type == parameter_type and (input_type, *types_of(twin, guess.parameters)) not in orders:
                raise Mismatch(f"in {input_type} it rounds in none of our orders")
        return orders


def _close(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    """Relative to the largest value of each row. A NaN is close to nothing."""
    ours, theirs = ours.detach().double(), theirs.detach().double()
    return bool(((ours - theirs).abs() <= tolerance * theirs.abs().amax(-1, keepdim=True)).all())


def _agree(ours: Tensor, theirs: Tensor) -> bool:
    if ours.dtype != theirs.dtype:
        return False
    if ours.dtype == torch.float32:
        return _close(ours, theirs, FP32_TOLERANCE)
    equal_share = float((ours == theirs).float().mean())
    return equal_share >= MIN_EQUAL_SHARE and _close(ours, theirs, 4 * torch.finfo(ours.dtype).eps)


def match(module: torch.nn.Module) -> Arithmetic:
    """Raises Mismatch unless the module, a leaf, agrees with one call of ours in fp32, bf16 and fp16."""
    probe = _Probe(module)
    own = set(probe.shapes.values())
    if len(probe.shapes) > 2 or len(own) > 1 or any(not shape or min(shape) < 2 for shape in own):
        raise Mismatch(
            f"its parameters' shapes {[list(s) for s in probe.shapes.values()]} are not those of the last axes"
        )
    stated = getattr(module, "normalized_shape", None)
    if not own and isinstance(stated, tuple | list) and stated:
        own = {tuple(stated)}
    # One with nothing to tell its width must be right for any, so it gets two with no common factor.
    shapes = list(own) or [(251,), (384,)]

    with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
        for guess in probe.guesses(shapes[0]):
            if probe.order(guess, probe.random_stand_in(), probe.rows(guess, shapes[0])):
                for shape in shapes:
                    probe.confirm(guess, shape)
                return replace(guess, shape=shapes[0] if own else (), orders=probe.orders(guess, shapes[0]))
    raise Mismatch("in fp32 it is neither LayerNorm nor RMSNorm over the last axes")
