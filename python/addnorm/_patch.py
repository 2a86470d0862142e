"""Moves a model's norms onto our kernels."""

import functools
import inspect
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ._probe import DTYPES, Arithmetic, Mismatch, Order, match, settings_of, types_of
from ._route import any_autocast

TORCH_NORMS = (torch.nn.LayerNorm, torch.nn.RMSNorm)
_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


@dataclass(repr=False)
class PatchReport:
    """By module name: what each swapped norm computes, and why each other norm was left."""

    changed: dict[str, str] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        lines = []
        for heading, notes in (("Changed", self.changed), ("Left", self.left)):
            lines.append(f"{heading} {len(notes)}:" if notes else f"{heading} none.")
            groups = defaultdict(list)
            for name, note in notes.items():
                groups[note].append(re.sub(r"\b\d+\b", "*", name) or "(the model)")
            for note, names in groups.items():
                lines += [f"  {len(names)} x {note}", *(f"      {name}" for name in dict.fromkeys(names))]
        return "\n".join(lines)


class PatchedNorm(torch.nn.Module):
    """Goes in front of a norm's own class. The module stays the same object, so all that refers to it still works."""

    addnorm_arithmetic: Arithmetic

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        (x,) = (*args, *kwargs.values()) if kwargs else args
        order = _order_for(self, x)
        return super().forward(*args, **kwargs) if order is None else self.addnorm_arithmetic.run(self, x, order)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (type(self).__bases__[1],), self.__getstate__()  # Pickle cannot find our class by its name.


def _order_for(module: PatchedNorm, x: Tensor) -> Order | None:
    """None for a call unlike those that matched, as after model.double(). The original computes it, or refuses it."""
    arithmetic = module.addnorm_arithmetic
    if x.is_nested or not (x.is_cuda or x.is_cpu):
        return None
    shape, end = tuple(x.shape), arithmetic.shape  # A slice of a Size would build another.
    if shape[len(shape) - len(end) :] != end:
        return None
    order = arithmetic.orders.get((x.dtype, *types_of(module, arithmetic.parameters)))
    if any_autocast() and order is not None and arithmetic.fused and x.is_cuda and torch.is_autocast_enabled("cuda"):
        # A probe on the CPU does not see CUDA's rules for torch's norms. Its layer_norm returns fp32.
        if isinstance(module, torch.nn.LayerNorm):
            return Order(torch.float32)
        return order if x.dtype == torch.float32 else None
    return order


@functools.cache
def _patched_class(original: type) -> type[PatchedNorm]:
    return type(f"Addnorm{original.__name__}", (PatchedNorm, original), {})


def _blank(original: type) -> PatchedNorm:
    return object.__new__(_patched_class(original))


def _is_called_a_norm(name: str, module: torch.nn.Module) -> bool:
    if list(module.children()):  # Many a block is named after the norms in it.
        return isinstance(module, TORCH_NORMS) or re.search("norm$", type(module).__name__, re.I) is not None
    names = " ".join([name.rpartition(".")[2], *(cls.__name__ for cls in type(module).__mro__)])
    return re.search(r"(?i:norm(?!al[^i]|al$))|^ln", names) is not None and not isinstance(module, torch.nn.Identity)


def _might_be_a_norm(module: torch.nn.Module) -> bool:
    return not list(module.children()) and {p.ndim for p in module.parameters()} == {1}


def _screen(module: torch.nn.Module) -> None:
    """Raises Mismatch for what a probe could not judge."""
    if isinstance(module, PatchedNorm) or type(module).__module__.partition(".")[0] == __package__:
        raise Mismatch("it runs on addnorm already")
    if isinstance(module, torch.jit.ScriptModule) or "forward" in vars(module):
        raise Mismatch("its forward was replaced or scripted")
    if any(isinstance(module, cls) and type(module).forward is not cls.forward for cls in TORCH_NORMS):
        raise Mismatch("it is a subclass of a torch norm with another forward")
    if list(module.children()):
        raise Mismatch("it has submodules, which are judged on their own")
    if list(module.buffers()) or any(isinstance(value, Tensor) for value in settings_of(module).values()):
        raise Mismatch("it holds tensors that are not parameters")
    if len(arguments := inspect.signature(module.forward).parameters) != 1:
        raise Mismatch(f"its forward takes ({', '.join(arguments)}), not one input")
    if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in arguments.values()):
        raise Mismatch("its forward takes any number of inputs")
    if any(torch.nn.parameter.is_lazy(p) for p in module.parameters()):
        raise Mismatch("its parameters are not initialized yet")
    if not any({p.dtype for p in module.parameters()} <= {dtype} for dtype in DTYPES):
        raise Mismatch("its parameters are not all fp32, all bf16 or all fp16")


def _twins(module: torch.nn.Module) -> object:
    """Equal for modules that one probe speaks for."""
    plain = (bool, int, float, str, tuple)
    settings = [(name, repr(v) if isinstance(v, plain) else id(v)) for name, v in settings_of(module).items()]
    return type(module), *settings, *((name, getattr(p, "shape", None)) for name, p in module._parameters.items())


def _describe(module: torch.nn.Module, arithmetic: Arithmetic) -> str:
    def key(dtype: torch.dtype, parameter_type: torch.dtype) -> tuple[torch.dtype | None, ...]:
        return dtype, *(own and parameter_type for own in types_of(module, arithmetic.parameters))

    order = arithmetic.orders[key(torch.bfloat16, torch.bfloat16)]
    options = [
        f"eps={arithmetic.eps_of(module):g}",
        *["zero_centered_weight"] * arithmetic.zero_centered,
        *["round_normalized"] * order.round_normalized,
        *["round_weighted"] * order.round_weighted,
    ]
    note = f"{'layer_norm' if arithmetic.centered else 'rms_norm'}({', '.join(options)})"
    own = next((p.dtype for p in module.parameters()), torch.float32)
    if others := [_NAMES[dtype] for dtype in DTYPES if key(dtype, own) not in arithmetic.orders]:
        note += f"; keeps its own forward where {' or '.join(others)} meets {_NAMES[own]} weights"
    return note


def patch(model: torch.nn.Module) -> PatchReport:
    """Makes each LayerNorm and RMSNorm of `model` run on addnorm, in that norm's own rounding order. In place.

    A norm is swapped only if a copy of it, run on the CPU, agrees with one of our calls in fp32, bf16 and fp16. It
    keeps its parameters, attributes and hooks, and is still an instance of its class. Print the report to see what was
    changed, what was left, and why.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    report = PatchReport()
    matched: dict[object, Arithmetic] = {}
    swaps = []
    for name, module in model.named_modules():
        called_a_norm = _is_called_a_norm(name, module)
        if not called_a_norm and not _might_be_a_norm(module):
            continue
        try:
            _screen(module)
            if (key := _twins(module)) not in matched:
                matched[key] = match(module)
        except Mismatch as reason:
            if called_a_norm:
                report.left[name] = f"{type(module).__name__}: {reason}"
        else:
            report.changed[name] = f"{type(module).__name__}: {_describe(module, matched[key])}"
            swaps.append((module, matched[key]))
    for module, arithmetic in swaps:  # Last, so that an error leaves the model as it was.
        vars(module)["addnorm_arithmetic"] = arithmetic
        module.__class__ = _patched_class(module.__class__)
    return report
