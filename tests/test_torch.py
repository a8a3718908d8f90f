import inspect

import pytest
from helpers import run_python

torch = pytest.importorskip("torch")
F = torch.nn.functional
ours = pytest.importorskip("fastsoftmax.torch")
TOLERANCE = {torch.float64: 1e-11, torch.float32: 1e-5, torch.bfloat16: 2e-2, torch.float16: 2e-3}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


class Theirs:
    """PyTorch's functions, with softcap and z_loss as a user would write them for class indices."""

    softmax, log_softmax, logsumexp = F.softmax, F.log_softmax, torch.logsumexp

    @staticmethod
    def cross_entropy(x, y, softcap=None, z_loss=0.0, **options):
        x = softcap * torch.tanh(x / softcap) if softcap else x
        loss = F.cross_entropy(x, y, **options)
        options.pop("label_smoothing", None)
        squares = x.logsumexp(min(x.ndim - 1, 1), keepdim=True).square().expand_as(x)
        return loss + z_loss * F.nll_loss(-squares, y, **options) if z_loss else loss

    @staticmethod
    def linear_cross_entropy(x, w, y, linear_bias=None, **options):
        return Theirs.cross_entropy(F.linear(x, w, linear_bias), y, **options)


def compare(name, inputs, *rest, **options):
    """Values and gradients against PyTorch in float64, through our own autograd node."""
    before, dtype = [t.clone() for t in inputs], inputs[0].dtype

    def run(module, cast):
        leaves = [cast(t).detach().requires_grad_() for t in inputs]
        extra = {k: cast(v) for k, v in options.items()} | (
            {"linear_bias": leaves[2]} if leaves[2:] else {}
        )
        result = getattr(module, name)(*leaves[:2], *map(cast, rest), **extra)
        factors = torch.arange(result.numel()).reshape(result.shape) % 11 - 4.5
        return [result, *torch.autograd.grad(result, leaves, factors.to(result.dtype))]

    results = run(ours, lambda t: t)
    assert isinstance(results[0].grad_fn, torch.autograd.function.BackwardCFunction)
    expected = run(
        Theirs, lambda t: t.double() if torch.is_tensor(t) and t.is_floating_point() else t
    )
    for result, value in zip(results, expected, strict=True):
        assert result.dtype == dtype
        atol = TOLERANCE[dtype] * value.abs().max().item()
        torch.testing.assert_close(result.double(), value, rtol=0, atol=atol)
    assert all(map(torch.equal, inputs, before))


@pytest.mark.parametrize("name", sorted(set(ours.__all__) - {"logsumexp"}))
def test_signatures(name):
    def signature(module):
        parameters = inspect.signature(getattr(module, name)).parameters.values()
        return [(p.name, p.default, p.kind) for p in parameters]

    added = [p for p in signature(ours) if p[0] in ("softcap", "z_loss")]
    assert signature(ours) == signature(F if name.islower() else torch.nn) + added
    assert len(added) == 2 * ("entropy" in name.lower())


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, dtype):
    x = torch.randn(5, 20, 7).to(dtype).transpose(0, 2)
    for dim in range(-1, 2):
        compare(name, [x], dim)
    assert getattr(ours, name)(x, 1).is_contiguous()
    assert getattr(ours, name)(x, 1, dtype=torch.float64).dtype == torch.float64


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_logsumexp(dtype):
    x = torch.randn(5, 20, 7).to(dtype).transpose(0, 2)
    for dim in 0, -1, (0, 2), [2, 1, 0]:
        compare("logsumexp", [x], dim, keepdim=True)
        torch.testing.assert_close(
            ours.logsumexp(x, dim), torch.logsumexp(x.double(), dim).to(dtype)
        )
    with pytest.raises(RuntimeError, match="multiple times"):
        ours.logsumexp(x, (0, -3))


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("soft", [False, True])
def test_losses(soft, reduction, dtype):
    def target(shape):
        return torch.rand(shape).to(dtype) if soft else torch.randint(9, shape[:1] + shape[2:])

    rich = {"weight": torch.rand(9).to(dtype), "label_smoothing": 0.2} | (
        {} if soft else {"ignore_index": 2}
    )
    stabilised = rich | {"softcap": 2.0, "z_loss": 0.0 if soft else 0.1}
    for options in {}, rich, stabilised:
        options = options | {"reduction": reduction}
        for shape in (30, 9), (4, 9, 5):
            compare("cross_entropy", [torch.randn(shape).to(dtype)], target(shape), **options)
        layer = [torch.randn(shape).to(dtype) for shape in [(30, 6), (9, 6), (9,)]]
        for inputs in layer, layer[:2]:
            compare("linear_cross_entropy", inputs, target((30, 9)), **options)
    compare("cross_entropy", [torch.randn(9).to(dtype)], torch.tensor(3), reduction=reduction)


@pytest.mark.parametrize("training", [False, True])
def test_ordinary_calls_never_reach_pytorchs_kernels(training):
    x, w = (torch.randn(shape, requires_grad=training) for shape in [(4, 3), (5, 3)])
    y = torch.tensor([0, 2, 1, 1])
    with torch.autograd.profiler.profile() as profile:
        results = [ours.softmax(x, 1), ours.log_softmax(x, 1)]
        for reduction in "mean", "none":
            results.append(ours.cross_entropy(x, y, reduction=reduction))
            results.append(ours.linear_cross_entropy(x, w, y, reduction=reduction))
        if training:
            sum(result.sum() for result in results).backward()
    used = {event.name for event in profile.function_events if event.name.startswith("aten::")}
    assert used and not [name for name in used if "softmax" in name or "loss" in name]


def test_first_and_second_derivatives():
    x, w = (torch.randn(4, 3, dtype=torch.float64, requires_grad=True) for _ in range(2))
    y = torch.tensor([0, 2, 1, 1])
    for function, inputs in [
        (lambda x: ours.softmax(x, 1), [x]),
        (lambda x: ours.log_softmax(x, 0), [x]),
        (lambda x: ours.logsumexp(x, 1), [x]),
        (lambda x: ours.cross_entropy(x, y), [x]),
        (
            lambda x: ours.cross_entropy(x, y, w[0].detach().abs(), None, 2, label_smoothing=0.3),
            [x],
        ),
        (lambda x: ours.cross_entropy(x, w.detach().abs(), label_smoothing=0.3), [x]),
        (lambda x: ours.cross_entropy(x, w.detach().abs(), softcap=1.0, z_loss=0.2), [x]),
        (lambda x: ours.cross_entropy(x, y, softcap=1.0, z_loss=0.2, reduction="none"), [x]),
        (lambda x, w: ours.linear_cross_entropy(x, w, y, softcap=1.0, z_loss=0.2), [x, w]),
        (
            lambda x, w: ours.linear_cross_entropy(x, w, y, linear_bias=w[:, 0], reduction="none"),
            [x, w],
        ),
        (lambda x: ours.cross_entropy(x, y, reduction="none"), [x]),
        (lambda x, p: ours.cross_entropy(x, p), [x, w]),
        (lambda x, w: ours.linear_cross_entropy(x, w, y), [x, w]),
        (lambda x: ours.linear_cross_entropy(x, x, y), [x]),
    ]:
        assert torch.autograd.gradcheck(
            function, inputs, check_batched_grad=True, check_forward_ad=True
        )
        assert torch.autograd.gradgradcheck(function, inputs)


def test_backward_twice_and_after_a_change():
    x, y = torch.randn(4, 3, requires_grad=True), torch.tensor([0, 2, 1, 1])
    loss = ours.cross_entropy(x, y)
    loss.backward(retain_graph=True)
    once = x.grad.clone()
    loss.backward(retain_graph=True)
    torch.testing.assert_close(x.grad, 2 * once)
    y[0] = 1
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


def test_an_infinite_factor_on_an_ignored_row():
    x, y = torch.randn(2, 3, requires_grad=True), torch.tensor([-100, 1])
    losses = (module.cross_entropy(x, y, reduction="none").sqrt().sum() for module in (ours, F))
    torch.testing.assert_close(*(torch.autograd.grad(loss, x) for loss in losses))


def test_negative_weights_and_labels_are_as_in_pytorch():
    x, w, y = torch.randn(6, 3), torch.randn(3, 3), torch.tensor([0, 2, 1, 1, 0, -100])
    for target, options in (y, {"weight": torch.tensor([2, -1, 0.5])}), (torch.randn(6, 3), {}):
        compare("cross_entropy", [x], target, **options)
        compare("linear_cross_entropy", [x, w], target, **options)


@pytest.mark.parametrize("retain", [False, True])
def test_a_large_gradient_is_handed_over_only_once(retain):
    x, y = torch.randn(300, 200, requires_grad=True), torch.randint(200, (300,))
    (expected,), loss = torch.autograd.grad(F.cross_entropy(x, y), x), ours.cross_entropy(x, y)
    for factor in [1, 3] * retain:
        (grad,) = torch.autograd.grad(factor * loss, x, retain_graph=True)
        torch.testing.assert_close(grad, factor * expected)
        grad.zero_()
    factors = torch.tensor([5.0, 2.0])
    (grad,) = torch.autograd.grad(
        loss, x, factors if retain else factors[0], is_grads_batched=retain
    )
    torch.testing.assert_close(grad[0] if retain else grad, 5 * expected)
    assert not grad.requires_grad


def test_a_gradient_that_a_higher_derivative_holds_is_left_alone():
    x, y = torch.randn(256, 256, requires_grad=True), torch.arange(256)
    factor, results = torch.tensor(3.0, requires_grad=True), []
    for module in ours, F:
        loss = module.cross_entropy(x, y) * factor
        (grad,) = torch.autograd.grad(loss, x, create_graph=True)
        loss.backward()
        results.append(torch.autograd.grad(grad.square().sum(), factor))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_batch_and_time(reduction):
    x, w, y = torch.randn(2, 5, 4), torch.randn(7, 4), torch.randint(7, (2, 5))
    for target in y, F.one_hot(y, 7).float():
        torch.testing.assert_close(
            ours.linear_cross_entropy(x, w, target, reduction=reduction),
            F.cross_entropy((x @ w.T).mT, y, reduction=reduction),
        )
    with pytest.raises(ValueError, match=r"target has shape \(5, 2\)"):
        ours.linear_cross_entropy(x, w, y.T)


def test_modules():
    x, y, options = torch.randn(6, 4), torch.randint(4, (6,)), {"weight": torch.rand(4)}
    for name, args, keywords, inputs in [
        ("Softmax", [-1], {}, [x]),
        ("LogSoftmax", [0], {}, [x]),
        ("CrossEntropyLoss", [], options | {"label_smoothing": 0.1}, [x, y]),
        ("LinearCrossEntropyLoss", [4, 4], options | {"bias": True, "ignore_index": 1}, [x, y]),
        ("LinearCrossEntropyLoss", [4, 4], {"out_features": (1,), "bias": True}, [x, y[:, None]]),
    ]:
        mine, theirs = (getattr(module, name)(*args, **keywords) for module in (ours, torch.nn))
        mine.load_state_dict(theirs.state_dict())
        torch.testing.assert_close(mine(*inputs), theirs(*inputs))
    options = {"softcap": 1.0, "z_loss": 0.5}
    expected = Theirs.cross_entropy(x, y, **options)
    torch.testing.assert_close(ours.CrossEntropyLoss(**options)(x, y), expected)
    with pytest.raises(ValueError, match="softcap must be positive"):
        ours.CrossEntropyLoss(softcap=0)(x, y)


def test_what_is_left_to_pytorch():
    x, y = torch.randn(4, 3), torch.tensor([0, 2, 1, 1])
    assert ours.softmax(x.to("meta"), 1).device.type == "meta"
    assert ours.cross_entropy(x, torch.full((4,), -100)).isnan()
    torch.testing.assert_close(torch.vmap(lambda row: ours.softmax(row, 0))(x), F.softmax(x, 1))
    torch.testing.assert_close(
        *(torch.func.hessian(lambda x, m=m: m.cross_entropy(x, y))(x) for m in (ours, F))
    )
    options = {"softcap": 3.0, "z_loss": 0.1}
    assert ours.linear_cross_entropy(*(t.to("meta") for t in (x, x, y)), **options).is_meta
    with pytest.raises(IndexError, match="out of bounds"):
        ours.cross_entropy(x, y + 1)
    with pytest.raises(IndexError, match="out of range"):
        ours.softmax(x, 2)


@pytest.mark.parametrize("imports", ["torch, fastsoftmax", "fastsoftmax, torch"])
def test_data_loader_workers(imports):
    run_python(f"""
        import {imports}
        from fastsoftmax.torch import softmax
        x = torch.randn(4, 300, 1000)
        expected = softmax(x, -1)
        collate = lambda rows: softmax(rows[0], -1)
        loader = torch.utils.data.DataLoader(
            x, num_workers=2, collate_fn=collate, timeout=120, multiprocessing_context="fork"
        )
        assert torch.equal(torch.stack(list(loader)), expected)
    """)
