"""Drop-in softmax functions, losses and modules for PyTorch.

They have the signatures and definitions of PyTorch's own. Calls that the kernels do not cover, such
as those on other devices, go to PyTorch.
"""

from ._functional import cross_entropy, linear_cross_entropy, log_softmax, logsumexp, softmax
from ._modules import CrossEntropyLoss, LinearCrossEntropyLoss, LogSoftmax, Softmax

__all__ = [
    "CrossEntropyLoss",
    "LinearCrossEntropyLoss",
    "LogSoftmax",
    "Softmax",
    "cross_entropy",
    "linear_cross_entropy",
    "log_softmax",
    "logsumexp",
    "softmax",
]
