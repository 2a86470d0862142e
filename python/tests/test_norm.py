import pickle
from typing import Any

import pytest
import torch
from torch import Tensor
from torch.nn.utils import parametrize, prune

import addnorm
from support import assert_equal, assert_near, check, leaf, normalize, seeded, with_gradients

NORMS = pytest.mark.parametrize(("norm", "centered"), [(addnorm.layer_norm, True), (addnorm.rms_norm, False)])
RNG = addnorm.Rng(seed=2**63 + 5, offset=3).fork("site")


@NORMS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.usefixtures("backend")
def test_plain_and_with_residual(norm: Any, centered: bool, dtype: torch.dtype) -> None:
    x, residual = leaf(3, 5, 40, dtype=dtype), leaf(3, 5, 40, dtype=dtype)
    weight, bias = leaf(40, dtype=dtype), leaf(40)
    check(norm, lambda x: normalize(x, centered), x)
    check(lambda x, w, b: norm(x, w, b, 0.5), lambda x, w, b: normalize(x, centered, 0.5) * w + b, x, weight, bias)
    check(
        lambda x, r, w: norm(x, w, residual=r, zero_centered_weight=True),
        lambda x, r, w: (normalize(x + r, centered) * (1 + w), x + r),
        *(x, residual, weight),
    )


@NORMS
@pytest.mark.parametrize("shape", [(24,), (2, 3, 24), (2, 3, 2, 4, 24), (2, 1, 3, 2, 2, 24)])
@pytest.mark.usefixtures("backend")
def test_every_operand_at_any_rank(norm: Any, centered: bool, shape: tuple[int, ...]) -> None:
    kept = addnorm.dropout_mask(shape, 0.25, RNG) / 0.75
    options = {"residual_scale": 1.5, "dropout": 0.25, "rng": RNG, "sm_margin": 2, "dependent_launch": False}
    per_sample = (*shape[:-1][:1], *(1,) * (len(shape) - 2), 24)

    def total(x: Tensor, residual: Tensor, x_bias: Tensor, gate: Tensor) -> Tensor:
        return 1.5 * residual + gate * kept * (x + x_bias)

    addends = leaf(*shape), leaf(*shape[1:]), leaf(24), leaf(*per_sample)
    check(lambda x, r, xb, g: addnorm.residual_add(x, r, x_bias=xb, gate=g, **options), total, *addends)  # type: ignore[arg-type]
    check(
        lambda w, b, x, r, xb, g: norm(x, w, b, residual=r, x_bias=xb, gate=g, **options),
        lambda w, b, *rest: (normalize(total(*rest), centered) * w + b, total(*rest)),
        *(leaf(*per_sample), leaf(24), *addends),
    )


@pytest.mark.parametrize(
    "options", [{"dropout": 0.5, "rng": RNG}, {"residual_scale": 3.0}, {"gate": torch.tensor(0.5)}]
)
def test_each_option_alone_parts_the_addends_gradients(options: Any) -> None:
    kept = addnorm.dropout_mask((4, 16), 0.5, RNG) * 2 if "dropout" in options else 1

    def total(x: Tensor, residual: Tensor) -> Tensor:
        return options.get("residual_scale", 1) * residual + options.get("gate", 1) * kept * x

    addends = leaf(4, 16), leaf(4, 16)
    check(lambda x, r: addnorm.residual_add(x, r, **options), total, *addends)
    check(lambda x, r: addnorm.rms_norm(x, residual=r, **options)[0], lambda *a: normalize(total(*a), False), *addends)


def test_branch_without_residual() -> None:
    check(lambda x, b: addnorm.rms_norm(x, x_bias=b), lambda x, b: normalize(x + b, False), leaf(4, 8), leaf(8))
    check(lambda x, g: addnorm.residual_add(x, gate=g), lambda x, g: x * g, leaf(4, 8), leaf())


@pytest.mark.parametrize("options", [{}, {"gate": torch.ones(())}])
def test_either_result_may_go_unused(options: Any) -> None:
    for used in (0, 1):
        check(
            lambda x, r, used=used: addnorm.layer_norm(x, residual=r, **options)[used],
            lambda x, r, used=used: (normalize(x + r, True), x + r)[used],
            *(leaf(4, 16), leaf(4, 16)),
        )


@pytest.mark.parametrize("options", [{}, {"gate": torch.ones(())}])
@pytest.mark.parametrize("residual_shape", [(4, 16), (16,)])
@pytest.mark.parametrize("residual_dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("trained", range(4))
def test_any_one_operand_trains(
    options: Any, residual_shape: tuple[int, ...], residual_dtype: torch.dtype, trained: int
) -> None:
    operands = [leaf(4, 16, dtype=torch.float16), leaf(*residual_shape, dtype=residual_dtype), leaf(16), leaf(16)]

    def fill_in(value: Tensor) -> list[Tensor]:
        frozen = [
            operand.detach().double() if value.dtype == torch.float64 else operand.detach() for operand in operands
        ]
        return [*frozen[:trained], value, *frozen[trained + 1 :]]

    def ours(value: Tensor) -> Any:
        x, residual, weight, bias = fill_in(value)
        return addnorm.layer_norm(x, weight, bias, residual=residual, **options)[0]

    def formula(value: Tensor) -> Tensor:
        x, residual, weight, bias = fill_in(value)
        return normalize(x + residual, True) * weight + bias

    sums_dx = trained == 1 and len(residual_shape) == 1  # A broadcast residual's gradient sums the stored dx.
    check(ours, formula, operands[trained], via=torch.float16 if sums_dx else torch.float32)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("dropout", [0.0, 0.25])
@pytest.mark.parametrize("residual_shape", [(4, 16), (16,)])
def test_a_drawn_seed_is_an_rng(dropout: float, residual_shape: tuple[int, ...]) -> None:
    def call(x: Tensor, residual: Tensor, weight: Tensor, **options: Any) -> Any:
        return addnorm.layer_norm(x, weight, residual=residual, dropout=dropout, **options)

    inputs = leaf(4, 16), leaf(*residual_shape), leaf(16)
    expected = seeded(lambda *tensors: call(*tensors, rng=addnorm.Rng(torch.randint(2**63 - 1, (1,)))), inputs)
    torch.testing.assert_close(seeded(call, inputs), expected)
    torch.manual_seed(2)
    with torch.no_grad():
        assert_equal(call(*inputs), expected[:2])


def test_modules_drop_nothing_in_evaluation() -> None:
    module, x = addnorm.nn.LayerNorm(16), torch.randn(4, 16)
    assert not torch.equal(module(x, x, dropout=0.5)[1], x + x)
    assert_equal(module.eval()(x, x, dropout=0.5)[1], x + x)


def test_addends_get_gradients_of_their_own() -> None:
    x, residual = leaf(4, 16), leaf(4, 16)
    for _ in range(2):
        addnorm.rms_norm(x, residual=residual)[1].sum().backward()
    assert_equal((x.grad, residual.grad), (torch.full((4, 16), 2.0),) * 2)


@pytest.mark.usefixtures("backend")
def test_any_layout() -> None:
    check(
        lambda x, r, w: addnorm.layer_norm(x.t(), w[1::2], residual=r.expand(6, 20)),
        lambda x, r, w: (normalize(x.t() + r, True) * w[1::2], x.t() + r),
        *(leaf(20, 6), leaf(6, 1), leaf(40)),
    )
    # The gradient of a sum arrives expanded.
    check(
        lambda x, w: addnorm.rms_norm(x, w).sum(), lambda x, w: (normalize(x, False) * w).sum(), leaf(6, 20), leaf(20)
    )
    negated = torch.randn(4, 8, dtype=torch.complex64).conj().imag  # A view whose sign is applied lazily.
    assert_equal(addnorm.residual_add(negated), negated.resolve_neg())


@pytest.mark.usefixtures("backend")
def test_no_rows() -> None:
    y, dx, dweight = with_gradients(addnorm.layer_norm, [leaf(2, 0, 8), leaf(8)])
    assert y.shape == dx.shape == (2, 0, 8)
    assert_equal(dweight, torch.zeros(8))


def test_result_types() -> None:
    x, residual = leaf(4, 16, dtype=torch.bfloat16), leaf(4, 16)
    assert [part.dtype for part in addnorm.rms_norm(x, residual=residual)] == [torch.float32] * 2
    y, total = addnorm.rms_norm(x, residual=x, dtype=torch.float16, sum_dtype=torch.float32)
    assert (y.dtype, total.dtype) == (torch.float16, torch.float32)
    assert addnorm.residual_add(x, x, dtype=torch.float32).dtype == torch.float32
    check(lambda x, r: addnorm.rms_norm(x, residual=r), lambda x, r: (normalize(x + r, False), x + r), x, residual)


@pytest.mark.parametrize(
    "order", [{}, {"round_normalized": True}, {"round_sum": False}, {"round_weighted": True, "round_normalized": True}]
)
def test_rounding_orders(order: Any) -> None:
    x, residual, weight, bias = (torch.randn(shape).bfloat16() for shape in [(32, 256), (32, 256), (256,), (256,)])

    def rounded(value: Tensor, name: str, default: bool = False) -> Tensor:
        return value.bfloat16().double() if order.get(name, default) else value

    total = rounded(x.double() + residual, "round_sum", True)
    expected = rounded(rounded(normalize(total, False), "round_normalized") * weight, "round_weighted") + bias
    y, _ = addnorm.rms_norm(x, weight, bias, residual=residual, **order)
    assert (y == expected.bfloat16()).float().mean() > 0.995


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("LayerNorm", {"normalized_shape": 12}),
        ("LayerNorm", {"normalized_shape": (3, 12), "eps": 0.1, "bias": False}),
        ("LayerNorm", {"normalized_shape": 12, "elementwise_affine": False}),
        ("RMSNorm", {"normalized_shape": 12}),
        ("RMSNorm", {"normalized_shape": (3, 12), "eps": 0.1}),
    ],
)
def test_modules_replace_torchs(name: str, arguments: Any) -> None:
    theirs, ours = getattr(torch.nn, name)(**arguments), getattr(addnorm.nn, name)(**arguments)
    assert_equal(ours.state_dict(), theirs.state_dict())
    assert repr(ours) == repr(theirs)
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours.load_state_dict(theirs.state_dict())
    x, residual = leaf(5, 3, 12), leaf(5, 3, 12)
    check(ours, lambda x: theirs(x.float()), x)
    check(ours, lambda x, r: (theirs((x + r).float()), x + r), x, residual)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_rms_module_has_torchs_default_eps(dtype: torch.dtype) -> None:
    x = (torch.randn(4, 16) * 3e-4).to(dtype)
    assert_near(addnorm.nn.RMSNorm(16, dtype=dtype)(x), torch.nn.RMSNorm(16, dtype=dtype)(x), dtype)


def test_zero_centered_module_starts_as_the_identity_scale() -> None:
    x = torch.randn(4, 16)
    module = addnorm.nn.RMSNorm(16, zero_centered_weight=True)
    assert_equal(pickle.loads(pickle.dumps(module))(x), addnorm.nn.RMSNorm(16)(x))
    assert "zero_centered_weight=True" in repr(module)


def test_module_options() -> None:
    x, gate = torch.randn(8, 4, 16).bfloat16(), torch.randn(8, 1, 1)
    module = addnorm.nn.RMSNorm((4, 16), 1e-6, round_normalized=True)
    torch.nn.init.normal_(module.weight)
    flat = addnorm.rms_norm(x.flatten(1), module.weight.flatten(), eps=1e-6, round_normalized=True, gate=gate[:, 0])
    assert_equal(module(x, gate=gate), flat.view_as(x))


def test_deferred_construction() -> None:
    assert torch.nn.utils.skip_init(addnorm.nn.LayerNorm, 8).weight.shape == (8,)


@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_modules_parameter_may_be_computed(name: str) -> None:
    def parametrized(module: Any) -> None:
        parametrize.register_parametrization(module, name, torch.nn.Tanh())

    def pruned(module: Any) -> None:
        prune.l1_unstructured(module, name, 0.5)

    def behind_a_property(module: Any) -> None:
        module.__class__ = type("Doubled", (type(module),), {name: property(lambda self: 2 * self._parameters[name])})

    x = torch.randn(4, 8)
    for change in (parametrized, pruned, behind_a_property):
        ours, theirs = addnorm.nn.LayerNorm(8), torch.nn.LayerNorm(8)
        for module in (ours, theirs):
            module.load_state_dict({"weight": x[0], "bias": x[1]})
            change(module)
        assert_near(ours(x), theirs(x))
