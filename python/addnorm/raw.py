"""The C++ API one to one, for engines that manage their own memory.

Each function takes the members of its call struct as keywords, outputs included, and returns nothing:

    addnorm.raw.rms_norm(x=x, residual=residual, weight=weight, y=x, sum=residual, eps=1e-6)  # In place.

Tensors have at most four axes. Autograd does not record these calls.
"""

from collections.abc import Callable
from typing import Any

import torch

from ._library import ops
from ._route import router


def _wrap(op: Any) -> Callable[..., None]:
    written = [argument.name for argument in op._schema.arguments if argument.is_write]
    name, route = op._schema.name, router(op)

    def call(**members: Any) -> None:
        tensors = [member for member in members.values() if isinstance(member, torch.Tensor)]
        run, tracked = route(tensors) if tensors else (op, None)
        if tracked:
            raise RuntimeError(f"{name} records no gradient, but a tensor requires one; call it under torch.no_grad()")
        run(**members)
        if not torch.compiler.is_compiling():
            # So that autograd notices if it had saved one of them.
            torch.autograd.graph.increment_version([members[key] for key in written if members.get(key) is not None])

    call.__doc__ = str(op._schema)
    return call


layer_norm = _wrap(ops.layer_norm.default)
layer_norm_backward = _wrap(ops.layer_norm_backward.default)
rms_norm = _wrap(ops.rms_norm.default)
rms_norm_backward = _wrap(ops.rms_norm_backward.default)
residual_add = _wrap(ops.residual_add.default)
residual_add_backward = _wrap(ops.residual_add_backward.default)
dropout_mask = _wrap(ops.dropout_mask.default)
activation = _wrap(ops.activation.default)
activation_backward = _wrap(ops.activation_backward.default)
ffn = _wrap(ops.ffn.default)
ffn_backward = _wrap(ops.ffn_backward.default)
fill = _wrap(ops.fill.default)
statistics = _wrap(ops.statistics.default)
