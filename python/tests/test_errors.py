"""What is wrong or unsupported raises."""

import re
from collections.abc import Callable
from typing import Any

import pytest
import torch
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef

import addnorm
from addnorm import Quantization, Rng, init, raw
from support import CASES, leaf

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # Forward mode's own.

X = torch.ones(4, 8)

MISTAKES: dict[str, Callable[[], Any]] = {
    "weight has shape [7], which does not broadcast to x's shape [4, 8]": lambda: addnorm.layer_norm(X, torch.ones(7)),
    "x has dtype Double": lambda: addnorm.rms_norm(X.double()),
    "x has dtype i8": lambda: addnorm.rms_norm(X.char()),
    "x has shape []": lambda: addnorm.rms_norm(torch.ones(())),
    "weight has 5 axes": lambda: addnorm.rms_norm(X, torch.ones(1, 1, 1, 1, 8)),
    "eps is -1": lambda: addnorm.rms_norm(X, eps=-1),
    "dropout is 1.5": lambda: addnorm.residual_add(X, dropout=1.5),
    "device_seed has dtype Float": lambda: addnorm.residual_add(X, dropout=0.5, rng=Rng(torch.ones(1))),
    "must fit in 64 bits": lambda: addnorm.residual_add(X, dropout=0.5, rng=Rng(2**64)),
    "on cpu and meta": lambda: addnorm.layer_norm(X, torch.ones(8, device="meta")),
    "they must be on one device": lambda: addnorm.residual_add(X, X.to("meta")),
    "does not end in [7]": lambda: addnorm.nn.LayerNorm(7, elementwise_affine=False)(X),
    "weight has shape [6]": lambda: addnorm.nn.LayerNorm(6)(X),
    "weight has shape [5]": lambda: addnorm.nn.RMSNorm(5)(X),
    "does not end in [1]": lambda: addnorm.nn.LayerNorm(1)(X),
    "shape [4, 8], which does not end in [1]": lambda: addnorm.nn.RMSNorm(1)(X),
    "dtype is torch.float64": lambda: addnorm.layer_norm(X, dtype=torch.float64),
    "the codes' dtype is torch.float16": lambda: addnorm.gelu(X, quantize=Quantization(torch.float16)),
    "sm_margin is -1": lambda: addnorm.gelu(X, sm_margin=-1),
    "layout is 'rows'": lambda: addnorm.ffn(X, X, None, X, layout="rows"),
    "fn is 'swish'; it must be one of gelu, gelu_tanh": lambda: addnorm.activation(X, "swish"),
    "up has shape [4, 3]": lambda: addnorm.swiglu(torch.ones(4, 7)),
    "packed is set": lambda: addnorm.activation(X, up=X, packed=True),
    "scaling is 'per_16'": lambda: addnorm.rms_norm(X, quantize=Quantization(scale="per_16")),
    "weight1 has shape [4, 8]": lambda: addnorm.ffn(X, X, None, X),
    "weight2 has shape [8]": lambda: addnorm.ffn(X, X, None, X[0]),
    "y is required": lambda: raw.rms_norm(x=X),
    "overlap": lambda: raw.rms_norm(x=X[:, :4], y=X[:, 1:5]),
    "sm_margin is 4294967296": lambda: raw.residual_add_backward(dsum=X, dx=X.clone(), sm_margin=2**32),
    "std is -1": lambda: init.normal_(X.clone(), std=-1),
    "layers is 0": lambda: init.gpt2_(X.clone(), "ffn_output", 0),
    "role is 'head'": lambda: init.gpt2_(X.clone(), "head", 2),
    "has no fans": lambda: init.xavier_normal_(torch.ones(8)),
    "bins is 2000": lambda: addnorm.statistics(X, bins=2000, high=1.0),
    "max_activation": lambda: addnorm.stats.diagnose([], max_activation=-1.0),
}


@pytest.mark.parametrize("message", MISTAKES)
@pytest.mark.usefixtures("backend")
def test_bad_arguments(message: str) -> None:
    with pytest.raises(ValueError, match=re.escape(message)):
        MISTAKES[message]()


def test_unknown_options_and_layouts() -> None:
    for call in (addnorm.rms_norm, addnorm.residual_add, addnorm.gelu):
        with pytest.raises(TypeError, match="drop_out"):
            call(X, drop_out=0.1)  # type: ignore[call-arg]
    with pytest.raises(TypeError, match=r"an operand is \(8,\)"):
        addnorm.layer_norm(X, (8,))  # type: ignore[arg-type]
    with pytest.raises(NotImplementedError, match="Sparse"):
        addnorm.rms_norm(X.to_sparse())


@pytest.mark.parametrize("transform", [torch.func.grad, torch.func.jacfwd, torch.vmap])
def test_function_transforms(transform: Any) -> None:
    with pytest.raises(NotImplementedError, match="transforms"):
        transform(lambda x: addnorm.rms_norm(x).sum())(X)


def test_a_refusal_leaks_no_tensor() -> None:
    y = torch.empty(4, 8)
    storage = StorageWeakRef(y.untyped_storage())
    with pytest.raises(ValueError, match="Double"):
        torch.ops.addnorm.rms_norm(x=X.double(), y=y)
    del y
    assert storage.expired()


@pytest.mark.parametrize("case", CASES)
def test_second_derivatives(case: str) -> None:
    call, shapes = CASES[case]
    inputs = [leaf(*shape) for shape in shapes(3)]
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        torch.autograd.grad(call(*inputs)[0].sum(), inputs[0], create_graph=True)


@pytest.mark.parametrize("case", CASES)
def test_forward_mode(case: str) -> None:
    call, shapes = CASES[case]
    x, *rest = (torch.randn(shape) for shape in shapes(3))
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="forward mode"):
        call(forward_ad.make_dual(x, torch.ones_like(x)), *rest)
