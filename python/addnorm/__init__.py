"""Fused CUDA kernels for the parts of a Transformer between its matrix products.

CUDA tensors go to the kernels and CPU tensors to the library's reference, which is exact and slow.
"""

from . import init, nn, raw, stats
from ._activation import activation, geglu, gelu, swiglu
from ._add import dropout_mask, residual_add
from ._diagnose import diagnose
from ._ffn import ffn
from ._norm import layer_norm, rms_norm
from ._patch import patch
from ._quantize import Quantization, Quantized
from ._rng import Rng
from .stats import statistics

__all__ = [
    "Quantization",
    "Quantized",
    "Rng",
    "activation",
    "diagnose",
    "dropout_mask",
    "ffn",
    "geglu",
    "gelu",
    "init",
    "layer_norm",
    "nn",
    "patch",
    "raw",
    "residual_add",
    "rms_norm",
    "statistics",
    "stats",
    "swiglu",
]
