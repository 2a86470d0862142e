"""Loads the extension, and tells PyTorch what its operators do on tensors without data."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# ADDNORM_LIBRARY names another build of the extension, such as one in a CMake build tree.
PATH = os.environ.get("ADDNORM_LIBRARY") or str(Path(__file__).with_name("libaddnorm_torch.so"))
torch.ops.load_library(PATH)

ops = torch.ops.addnorm
host = torch.ops.addnorm_host

CALLS = (
    "layer_norm",
    "layer_norm_backward",
    "rms_norm",
    "rms_norm_backward",
    "residual_add",
    "residual_add_backward",
    "dropout_mask",
    "activation",
    "activation_backward",
    "ffn",
    "ffn_backward",
    "fill",
    "statistics",
)


def check_one_device(*arguments: Any, **named: Any) -> None:
    """One meta tensor sends a whole call here, which would leave real outputs unwritten."""
    devices = {argument.device for argument in (*arguments, *named.values()) if isinstance(argument, Tensor)}
    if len(devices) > 1:
        raise ValueError(f"the tensors are on {' and '.join(sorted(map(str, devices)))}; they must be on one device")


for name in CALLS:
    torch.library.register_fake(f"addnorm::{name}", check_one_device)


_registrations = torch.library.Library("addnorm", "IMPL")


def forms(name: str, fake: Callable[..., Any]) -> list[Any]:
    """The overloads of an operator of results.cpp, shortest first. `fake` makes its results from all its arguments."""
    packet = getattr(ops, name)
    found = sorted((getattr(packet, form) for form in packet.overloads()), key=lambda op: len(op._schema.arguments))

    def checked(*arguments: Any) -> Any:
        check_one_device(*arguments)
        return fake(*arguments, *[None] * (len(found[-1]._schema.arguments) - len(arguments)))

    for op in found:
        torch.library.register_fake(op, checked)
        _registrations.impl(op, torch.library.fallthrough_kernel, "Autograd")  # Their callers record them.
    return found
