"""Subclasses of PyTorch's modules, with their arguments and their state dictionaries."""

from typing import Any

from torch import Tensor, nn

from ._functional import cross_entropy, linear_cross_entropy, log_softmax, softmax

CALLER = 5  # the stack level of whoever calls a module, for PyTorch's warnings


class Softmax(nn.Softmax):
    """`torch.nn.Softmax`, on `softmax`."""

    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim, CALLER)


class LogSoftmax(nn.LogSoftmax):
    """`torch.nn.LogSoftmax`, on `log_softmax`."""

    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim, CALLER)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """`torch.nn.CrossEntropyLoss`, on `cross_entropy` and with its `softcap` and `z_loss`."""

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        softcap: float | None = None,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        self.softcap, self.z_loss = softcap, z_loss

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(input, target, **_loss_options(self))


class LinearCrossEntropyLoss(nn.LinearCrossEntropyLoss):
    """`torch.nn.LinearCrossEntropyLoss`, on `linear_cross_entropy` and with its options."""

    def __init__(
        self,
        in_features: int,
        num_classes: int,
        *,
        out_features: tuple[int, ...] = (),
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        reduction: str = "mean",
        weight: Tensor | None = None,
        ignore_index: int | None = None,
        label_smoothing: float = 0.0,
        options: Any = None,
        softcap: float | None = None,
        z_loss: float = 0.0,
    ) -> None:
        super().__init__(
            in_features,
            num_classes,
            out_features=out_features,
            bias=bias,
            device=device,
            dtype=dtype,
            reduction=reduction,
            weight=weight,
            ignore_index=ignore_index,
            label_smoothing=label_smoothing,
            options=options,
        )
        self.softcap, self.z_loss = softcap, z_loss

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        w: Tensor = self.linear.weight
        b: Tensor | None = self.linear.bias
        if self.out_features:
            shape = self.num_classes, *self.out_features
            w, b = w.unflatten(0, shape), b if b is None else b.reshape(shape)
        options = _loss_options(self)
        return linear_cross_entropy(
            input, w, target, linear_bias=b, options=self.options, **options
        )


def _loss_options(module: CrossEntropyLoss | LinearCrossEntropyLoss) -> dict[str, Any]:
    names = "weight", "reduction", "ignore_index", "label_smoothing", "softcap", "z_loss"
    return {name: getattr(module, name) for name in names}
