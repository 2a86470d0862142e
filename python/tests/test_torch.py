"""The binding under PyTorch's own machinery."""

import ctypes
import random
from collections.abc import Iterator
from typing import Any

import pytest
import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

import addnorm
from addnorm import raw
from support import CASES, as_tuple, assert_equal, assert_near, leaf, misaligned, seeded

pytestmark = pytest.mark.filterwarnings("ignore:dynamo_pgo")

EACH_CASE = pytest.mark.parametrize("case", CASES)
BACKENDS = pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])


@pytest.fixture(autouse=True)
def _fresh_compiler() -> Iterator[None]:
    torch.compiler.reset()
    with torch.compiler.config.patch(force_disable_caches=True):  # type: ignore[attr-defined]
        yield


def compiled(call: Any, compiler: str) -> Any:
    options = {"fallback_random": True} if compiler == "inductor" else None  # To draw the seeds that eager mode does.
    return torch.compile(call, backend=compiler, fullgraph=True, dynamic=True, options=options)  # type: ignore[arg-type]


@EACH_CASE
@BACKENDS
def test_compiles_once_for_every_size(case: str, compiler: str) -> None:
    call, shapes = CASES[case]
    fast = compiled(call, compiler)
    for n, stance in ((5, "default"), (7, "fail_on_recompile")):
        inputs = [leaf(*shape) for shape in shapes(n)]
        with torch.compiler.set_stance(stance):
            torch.testing.assert_close(seeded(fast, inputs), seeded(call, inputs), rtol=1e-6, atol=1e-6)


@BACKENDS
def test_compiles_inference(compiler: str) -> None:
    norm, rng = addnorm.nn.RMSNorm(64), addnorm.Rng(3).fork("site")

    def call(x: Tensor, amax: Tensor) -> Any:
        y, total = norm(x, x * 2)
        how = addnorm.Quantization(torch.int8, "per_32", amax, group_major=True)
        quantized = addnorm.rms_norm(addnorm.gelu(y), dropout=0.5, rng=rng, quantize=how)
        codes, _ = addnorm.swiglu(y, quantize=addnorm.Quantization(torch.int8, x[0, 0].abs()))
        return total, *quantized, codes, amax, addnorm.statistics(x).words

    x = torch.randn(5, 64)
    with torch.no_grad():
        assert_equal(compiled(call, compiler)(x, torch.zeros(1)), call(x, torch.zeros(1)))


@EACH_CASE
def test_checkpointing_repeats_the_mask(case: str) -> None:
    call, shapes = CASES[case]
    inputs = [leaf(*shape) for shape in shapes(3)]
    assert_equal(seeded(lambda *args: checkpoint(call, *args, use_reentrant=False), inputs), seeded(call, inputs))


@EACH_CASE
def test_selective_checkpointing_may_keep_our_results(case: str) -> None:
    def contexts() -> Any:
        return create_selective_checkpoint_contexts(lambda _, op, *args, **kwargs: op.namespace == "addnorm")

    def call(*inputs: Tensor) -> Tensor:
        return as_tuple(CASES[case][0](*inputs))[0].square()

    inputs = [leaf(*shape) for shape in CASES[case][1](3)]
    kept = seeded(lambda *args: checkpoint(call, *args, use_reentrant=False, context_fn=contexts), inputs)
    assert_equal(kept, seeded(call, inputs))


@pytest.mark.parametrize("compiler", [None, "aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_backward_drops_what_forward_dropped(compiler: str | None) -> None:
    def call(x: Tensor) -> Tensor:
        return checkpoint(lambda x: addnorm.residual_add(x, dropout=0.5).square(), x, use_reentrant=compiler is None)

    run: Any = call if compiler is None else torch.compile(call, backend=compiler, fullgraph=True)
    x = torch.ones(4, 64, requires_grad=True)
    y = run(x)
    y.sum().backward()
    assert_equal(x.grad, 2 * y)
    assert 0.3 < (y == 0).float().mean() < 0.7
    assert not torch.equal(run(x), y)


def test_manual_seed() -> None:
    x = torch.ones(4, 64)
    first, second = (addnorm.rms_norm(x, dropout=0.5) for _ in range(2))
    torch.manual_seed(0)
    addnorm.rms_norm(x, dropout=0.0)  # Draws nothing.
    assert_equal(addnorm.rms_norm(x, dropout=0.5), first)
    assert not torch.equal(first, second)


@EACH_CASE
@pytest.mark.usefixtures("backend")
def test_inputs_at_odd_addresses(case: str) -> None:
    call, shapes = CASES[case]
    inputs = [leaf(*shape) for shape in shapes(3)]
    assert_equal(seeded(call, [misaligned(tensor) for tensor in inputs]), seeded(call, inputs))


@pytest.mark.usefixtures("backend")
def test_outputs_at_odd_addresses() -> None:
    x = torch.randn(4, 16)
    aligned, odd = x.clone(), misaligned(x)
    for tensor in (aligned, odd):
        addnorm.init.normal_(tensor[:, 1::2], rng=addnorm.Rng(1))
        addnorm.raw.rms_norm(x=tensor, y=tensor)
    assert_equal(odd, aligned)


def test_calls_leak_nothing() -> None:
    class MallocInfo(ctypes.Structure):
        _fields_ = (("before", ctypes.c_size_t * 7), ("bytes_in_use", ctypes.c_size_t), ("after", ctypes.c_size_t * 2))

    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    x, calls = torch.randn(0, 8), 500

    def bytes_in_use_after_calls() -> int:
        for _ in range(calls):
            raw.activation(x=x, y=x, fn="silu")
            addnorm.rms_norm(x, dropout=0.5, rng=addnorm.Rng().shard((1, 8), (0, 0)), quantize=addnorm.Quantization())
            addnorm.Rng().fork("site")
        return int(mallinfo().bytes_in_use)

    before = bytes_in_use_after_calls()
    assert bytes_in_use_after_calls() - before < 16 * calls  # One leaked std::string a call would be 48 bytes.


@pytest.mark.parametrize("call", [addnorm.residual_add, addnorm.rms_norm])
def test_backward_notices_a_changed_offset(call: Any) -> None:
    offset = torch.tensor(0)
    y = call(leaf(4, 8), dropout=0.5, rng=addnorm.Rng(1, offset))
    offset += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@EACH_CASE
def test_meta_tensors(case: str) -> None:
    call, shapes = CASES[case]

    def describe(device: str) -> list[Any]:
        inputs = [torch.zeros(shape, device=device, dtype=torch.bfloat16, requires_grad=True) for shape in shapes(3)]
        results = as_tuple(call(*inputs))
        results += torch.autograd.grad(results, inputs, results)
        assert {result.device.type for result in results} == {device}
        return [(result.shape, result.stride(), result.dtype) for result in results]

    assert describe("meta") == describe("cpu")


def test_meta_modules_and_initializers() -> None:
    norm = addnorm.nn.LayerNorm(8, device="meta")
    assert addnorm.init.normal_(norm.weight).is_meta
    norm.to_empty(device="cpu").reset_parameters()
    assert_equal(norm.state_dict(), torch.nn.LayerNorm(8).state_dict())


def test_opcheck_passes_for_every_operator() -> None:
    calls: dict[Any, Any] = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = op(*args, **(kwargs or {}))
            if op.namespace == "addnorm":
                calls[op, len(args)] = [arg.detach() if isinstance(arg, Tensor) else arg for arg in args]
            return result

    with Recorder():
        for call, shapes in CASES.values():
            seeded(call, [leaf(*shape) for shape in shapes(3)])
        x = addnorm.init.normal_(torch.empty(3, 64))
        found = addnorm.Quantization(torch.int8, "per_32", torch.zeros(1), group_major=True)
        addnorm.swiglu(x, quantize=addnorm.Quantization(torch.int8, torch.ones(1)))
        options: Any
        for options in ({}, {"gate": x}, {"dropout": 0.5}, {"dropout": 0.5, "rng": addnorm.Rng()}):
            addnorm.rms_norm(x, quantize=found, **options)
        addnorm.dropout_mask((3, 8), 0.5, addnorm.Rng())
        addnorm.statistics(x, bins=4, high=1.0)
        call_each_raw(torch.randn(8, 8))

    defined = {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("addnorm::")}
    assert {op.name() for op, _ in calls} == defined
    for (op, _), args in calls.items():
        torch.library.opcheck(op, tuple(args))


def call_each_raw(x: Tensor) -> None:
    out, pre = torch.empty_like(x), torch.empty_like(x)
    for forward in (raw.layer_norm, raw.rms_norm, raw.activation):
        forward(x=x, y=out)
    for backward in (raw.layer_norm_backward, raw.rms_norm_backward):
        backward(dy=x, sum=x, dx=out)
    raw.activation_backward(dy=x, x=x, dx=out)
    raw.residual_add(x=x, sum=out)
    raw.residual_add_backward(dsum=x, dx=out)
    raw.ffn(x=x, weight1=x, weight2=x, y=out, pre_activation=pre)
    raw.ffn_backward(dy=x, x=x, weight1=x, weight2=x, pre_activation=pre, dx=out)


@pytest.mark.parametrize("rows", [(), (0, 3), (2, 3)])
def test_meta_results_are_laid_out_as_real_ones(rows: tuple[int, ...]) -> None:
    """C++ allocates the one kind and Python the other."""
    choose = random.Random(0).choice
    types = torch.float32, torch.bfloat16

    def layouts(device: str, call: Any, tensors: Any, options: Any) -> list[Any]:
        layout = []

        class Recorder(TorchDispatchMode):
            def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
                result = op(*args, **(kwargs or {}))
                if op.namespace == "addnorm":
                    layout.extend(None if t is None else (t.shape, t.stride(), t.dtype) for t in as_tuple(result))
                return result

        tensors = {k: torch.ones(*rows, 80, dtype=t, device=device, requires_grad=g) for k, (t, g) in tensors.items()}
        with Recorder(), torch.set_grad_enabled("quantize" not in options):
            y = as_tuple(call(tensors.pop("x"), **tensors, **options))[0]
            if isinstance(y, Tensor) and y.requires_grad:
                y.backward(y.detach())
        return layout

    branch = {"dropout": (0.5,), "residual_scale": (2.0,), "dtype": types}
    quantized = [addnorm.Quantization(scale=s, group_major=g) for s in ("per_row", "per_32") for g in (False, True)]
    for call, operands, choices in [
        (addnorm.layer_norm, ("residual", "weight", "gate"), {**branch, "sum_dtype": types, "quantize": quantized}),
        (addnorm.rms_norm, ("residual", "bias", "x_bias"), {**branch, "sum_dtype": types, "quantize": quantized}),
        (addnorm.residual_add, ("residual", "x_bias", "gate"), branch),
        (addnorm.swiglu, ("up", "bias"), {"dtype": types, "quantize": quantized}),
    ] * 25:
        names = ["x", *(name for name in operands if choose((False, True)))]
        tensors = {name: (choose(types), choose((False, True))) for name in names}
        options = {name: choose(values) for name, values in choices.items() if choose((False, False, True))}
        assert layouts("meta", call, tensors, options) == layouts("cpu", call, tensors, options), (tensors, options)


@EACH_CASE
def test_torch_function_sees_the_call(case: str) -> None:
    class Marked(Tensor):
        pass

    class Watcher(TorchFunctionMode):
        def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.append(getattr(op, "namespace", None))
            return op(*args, **(kwargs or {}))

    call, shapes = CASES[case]
    inputs = [leaf(*shape) for shape in shapes(3)]
    expected = seeded(call, inputs)
    seen: list[str | None] = []
    with Watcher():
        assert_equal(seeded(call, inputs), expected)
    assert "addnorm" in seen
    for i in (0, len(inputs) - 1):
        marked = [tensor.as_subclass(Marked) if j == i else tensor for j, tensor in enumerate(inputs)]
        actual = seeded(call, marked)
        assert type(actual[0]) is Marked
        assert_equal([tensor.as_subclass(Tensor) for tensor in actual], list(expected))


def test_autocast_on_the_cpu() -> None:
    call, shapes = CASES["ffn"]
    inputs = [leaf(*shape) for shape in shapes(3)]
    actual = seeded(torch.autocast("cpu", torch.bfloat16)(call), inputs)
    assert [tensor.dtype for tensor in actual] == [torch.bfloat16] + [torch.float32] * 5
    for got, wanted in zip(actual, seeded(call, inputs), strict=True):
        assert_near(got, wanted, torch.bfloat16)
    with torch.autocast("cpu", torch.bfloat16):
        for x in (inputs[0], inputs[0].bfloat16()):
            assert addnorm.nn.LayerNorm(16)(x).dtype == torch.nn.LayerNorm(16)(x).dtype


def test_autocast_on_fake_cuda_tensors() -> None:
    with FakeTensorMode():
        x = torch.empty(3, 16, device="cuda", dtype=torch.float16)
        weight = torch.empty(16, 16, device="cuda")
        torch.set_autocast_enabled("cuda", True)  # The context manager does nothing without a GPU.
        try:
            assert addnorm.layer_norm(x).dtype == torch.nn.functional.layer_norm(x, (16,)).dtype == torch.float32
            assert addnorm.rms_norm(x).dtype == torch.nn.functional.rms_norm(x, (16,)).dtype
            assert addnorm.layer_norm(x, dtype=torch.float16).dtype == torch.float16
            assert addnorm.ffn(x, weight, None, weight).dtype == torch.float16
        finally:
            torch.set_autocast_enabled("cuda", False)


def test_a_graph_of_the_current_stream_replays_with_new_data_and_masks(emulator: ctypes.CDLL) -> None:
    x, offset = torch.randn(4, 64), torch.tensor(0)

    def step() -> Any:
        y, total = addnorm.layer_norm(x, residual=x, dropout=0.5, rng=addnorm.Rng(1, offset))
        return y, total, addnorm.gelu(y)

    assert emulator.addnorm_begin_capture() == 0
    captured = step()
    assert emulator.addnorm_end_capture() == 0
    for _ in range(2):
        x.normal_()
        offset += 1
        assert emulator.addnorm_replay() == 0
        assert_equal(captured, step())


@pytest.mark.parametrize("strict", [False, True])
def test_export(strict: bool) -> None:
    norm, x = addnorm.nn.LayerNorm(16), torch.randn(3, 16)
    with torch.no_grad():
        assert_equal(torch.export.export(norm, (x, x * 2), strict=strict).module()(x, -x * 3), norm(x, -x * 3))
    with pytest.raises(RuntimeError, match="export under"):  # Dynamo wraps the NotImplementedError.
        torch.export.export(norm, (x,), strict=strict)
