"""The adapter under autocast, compilation, tracing and checkpoints."""

import weakref

import pytest

torch = pytest.importorskip("torch")
ours = pytest.importorskip("fastsoftmax.torch")
F, ops = torch.nn.functional, torch.ops.fastsoftmax
close = torch.testing.assert_close
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    torch.compiler.reset()


def layer(rows=6, features=4, classes=5, dtype=torch.float32):
    x, w = (torch.randn(n, features, dtype=dtype, requires_grad=True) for n in (rows, classes))
    return x, w, torch.randint(classes, (rows,))


def operators_in(call):
    with torch.autograd.profiler.profile() as profile:
        result = call()
    return result, {event.name for event in profile.function_events}


def samples():
    x, w, y = layer(dtype=torch.float64)
    b, grad, factors = (t.detach().clone().requires_grad_() for t in (w[:, 0], x * 2, x[:, :1]))
    plain = y.clamp_max(3), None, "mean", -100, 0.0, None, 0.0, None
    rich = y, b.detach().abs(), "none", 1, 0.1, 3.0, 0.1, None
    return {
        "softmax": [(x, 1)],
        "log_softmax": [(x, 0)],
        "logsumexp": [(x, [1])],
        "softmax_backward": [(x, grad, 1)],
        "log_softmax_backward": [(x, grad, 1)],
        "logsumexp_backward": [(x, factors, [1])],
        "cross_entropy": [(x, None, None, *plain), (x, w, None, *plain), (x, w, b, *rich)],
        "cross_entropy_grad": [
            (x, None, None, None, [True, False, False], *plain),
            (x, w, b, factors.detach()[:, 0], [True, False, True], *rich),
        ],
        "scale_": [(x.detach().clone(), torch.tensor(2.0))],
    }


def test_every_operator_has_samples():
    assert set(ops) == set(samples())


@pytest.mark.parametrize("name", samples())
def test_opcheck_and_gradcheck(name):
    op = getattr(ops, name).default

    def results(*args):
        result = op(*args)
        return tuple(result) if isinstance(result, list) else result

    for args in samples()[name]:
        torch.library.opcheck(op, args)
        if not name.endswith("_"):
            assert torch.autograd.gradcheck(results, args)
            with torch.no_grad():  # the kernel, beside what a gradient may replace it with
                direct = results(*args)
            close(direct, results(*args))


def everything(module, x, w, y):
    hidden = module.softmax(x, 1) + module.log_softmax(x, -1)
    logits = hidden @ w.T + (torch if module is F else ours).logsumexp(x, 1, keepdim=True)
    return 2 * module.cross_entropy(logits, y) + module.linear_cross_entropy(hidden, w, y)


def with_grads(function, x, w, y):
    loss = function(x, w, y)
    return loss, *torch.autograd.grad(loss, (x, w))


@pytest.mark.parametrize(
    ("backend", "dynamic"), [("aot_eager", False), ("aot_eager", True), ("inductor", True)]
)
def test_the_kernels_run_in_a_compiled_graph(backend, dynamic):
    options = {"backend": backend, "dynamic": dynamic, "fullgraph": True}
    compiled = torch.compile(lambda *args: everything(ours, *args), **options)
    for shape in (6, 4, 5), (9, 7, 11):
        args = layer(*shape)
        expected = with_grads(lambda *args: everything(F, *args), *args)
        close(with_grads(compiled, *args), expected, rtol=1e-4, atol=1e-4)
    used = operators_in(lambda: with_grads(compiled, *args))[1]
    unused = {"scale_", "cross_entropy"}
    assert {f"fastsoftmax::{name}" for name in set(samples()) - unused} <= used


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("low", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_autocast(dtype, low, compiled):
    x, w, y = layer(50, 40, 40, torch.float64 if dtype == torch.float64 else torch.float32)
    x = (x / 6).to(dtype).detach().requires_grad_()

    def losses(module):
        with torch.autocast("cpu", low):
            return [module.cross_entropy(x, y), module.linear_cross_entropy(x, w, y)]

    mine = torch.compile(losses, backend="aot_eager", fullgraph=True) if compiled else losses
    mine(ours)
    results, used = operators_in(lambda: mine(ours))
    assert used & {"fastsoftmax::cross_entropy", "fastsoftmax::cross_entropy_grad"}
    assert not used & {"aten::linear", "aten::log_softmax"}
    pairs = ([*both, *torch.autograd.grad(sum(both), (x, w))] for both in (results, losses(F)))
    for a, b in zip(*pairs, strict=True):
        close(a, b, rtol=0, atol=0.02 * b.abs().max().item())


@pytest.mark.parametrize("tracer", ["make_fx", "jit", "export", "strict export"])
def test_a_trace_does_not_bake_in_its_result(tracer):
    class Model(torch.nn.Module):
        def forward(self, *args):
            return everything(ours, *args)

    example, args = (tuple(t.detach() for t in layer()) for _ in range(2))
    if tracer == "make_fx":
        traced = torch.fx.experimental.proxy_tensor.make_fx(Model())(*example)
    elif tracer == "jit":
        with pytest.warns(torch.jit.TracerWarning):
            traced = torch.jit.trace(Model(), example)
    else:
        traced = torch.export.export(Model(), example, strict=tracer != "export").module()
    assert ("fastsoftmax::" in str(traced.graph) or "ops.fastsoftmax" in traced.code) == (
        tracer == "make_fx"
    )
    close(traced(*args), everything(F, *args))


def test_compiled_autograd_after_eager_calls():
    x, w, y = layer()
    expected, loss = (
        with_grads(lambda *args: everything(F, *args), x, w, y),
        everything(ours, x, w, y),
    )
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    close((x.grad, w.grad), expected[1:])


def saved_by(call):
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
        call()
    return sum(t.nbytes for t in saved)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_loss_holds_and_refuses_no_more_than_pytorchs(dtype):
    x, _, y = layer(20, 30, 30, dtype)
    assert saved_by(lambda: ours.cross_entropy(x, y)) <= x.nbytes + y.nbytes
    logits = x * 1
    loss, watched = ours.cross_entropy(logits, y), weakref.ref(logits)
    logits.zero_()
    del logits
    assert watched() is None
    expected = torch.autograd.grad(F.cross_entropy(x.double(), y), x)
    close(torch.autograd.grad(loss, x), expected)


@pytest.mark.parametrize("linear", [False, True])
def test_nothing_large_outlives_a_checkpoint_or_a_backward_pass(linear):
    x, w, _ = layer(300, 200, 200)

    def loss(x):
        soft = torch.full_like(x, 1 / 200)
        return (
            ours.linear_cross_entropy(x * 2, w, soft) if linear else ours.cross_entropy(x * 2, soft)
        )

    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        kept = [torch.utils.checkpoint.checkpoint(loss, x, use_reentrant=False), loss(x)]
        torch.autograd.grad(kept[1], x)
    assert sum(event.self_cpu_memory_usage for event in profile.function_events) < x.nbytes / 4
    close(torch.autograd.grad(kept[0], x), torch.autograd.grad(loss(x), x))


def test_tensors_stay_resizable():
    x, w, y = (t.detach().clone() for t in layer())
    results = [ours.softmax(x, 1), ours.logsumexp(x, 1), ours.linear_cross_entropy(x, w, y)]
    for tensor in x, w, y, *results:
        assert tensor.resize_(1000).numel() == 1000


def test_subclasses_and_lazy_negation():
    class Tagged(torch.Tensor):
        pass

    x, _, y = layer(6, 5)
    assert type(ours.cross_entropy(x, y.as_subclass(Tagged))) is Tagged
    assert type(ours.softmax(x.as_subclass(Tagged), 1)) is Tagged
    half = x.detach().bfloat16()
    assert torch.equal(ours.softmax(torch._neg_view(half), 1), ours.softmax(-half, 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_frozen_weight_gets_no_gradient_made(dtype):
    x, w, y = layer(8, 100, 500, dtype)
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        (grad,) = torch.autograd.grad(ours.linear_cross_entropy(x, w.detach(), y), x)
    assert max(event.self_cpu_memory_usage for event in profile.function_events) < w.nbytes / 4
    assert torch.equal(grad, torch.autograd.grad(ours.linear_cross_entropy(x, w, y), x)[0])


@pytest.mark.parametrize("options", [{"ignore_index": 1.5}, {"softcap": "a"}, {"z_loss": None}])
def test_an_option_of_the_wrong_type_is_named(options):
    x, w, y = layer(features=5)
    for function, args in (ours.cross_entropy, (x, y)), (ours.linear_cross_entropy, (x, w, y)):
        with pytest.raises(TypeError, match=next(iter(options))):
            function(*args, **options)


def test_a_head_needs_its_weight():
    x, _, y = layer(features=5)
    with pytest.raises(TypeError, match="linear_weight must be a Tensor"):
        ours.linear_cross_entropy(x, None, y)
