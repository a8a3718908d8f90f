"""Fast, accurate softmax, cross-entropy and softmax regression on the CPU."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0.dev0"

try:
    from . import _isa, _platform, _team  # noqa: F401 (_platform must load before _team)
except ImportError as error:
    raise ImportError(
        f"fastsoftmax's compiled core is not built for this Python in {__path__[0]}. "
        "Run `pip install .` in the root of the repository."
    ) from error

from ._functions import (
    entropy,
    kl_divergence,
    log_probit,
    log_softmax,
    log_softmax_backward,
    log_softmax_top_k,
    logsumexp,
    probit,
    segment_log_softmax,
    segment_logsumexp,
    segment_softmax,
    softmax,
    softmax_backward,
)
from ._losses import LabelError, cross_entropy, cross_entropy_grad
from ._team import get_num_threads, set_num_threads

if TYPE_CHECKING:
    from ._estimators.classifiers import LeastSquaresClassifier, ProbitClassifier, SoftmaxClassifier
    from ._estimators.cross_validation import SoftmaxClassifierCV
    from ._estimators.path import softmax_path
    from ._inference.summary import Summary
    from ._linear import linear_cross_entropy, linear_cross_entropy_grad

# These load on first use, so that the row kernels need only NumPy.
_LAZY = {
    "LeastSquaresClassifier": "._estimators.classifiers",
    "ProbitClassifier": "._estimators.classifiers",
    "SoftmaxClassifier": "._estimators.classifiers",
    "SoftmaxClassifierCV": "._estimators.cross_validation",
    "Summary": "._inference.summary",
    "softmax_path": "._estimators.path",
    "linear_cross_entropy": "._linear",
    "linear_cross_entropy_grad": "._linear",
}

__all__ = [
    "LabelError",
    "LeastSquaresClassifier",
    "ProbitClassifier",
    "SoftmaxClassifier",
    "SoftmaxClassifierCV",
    "Summary",
    "cross_entropy",
    "cross_entropy_grad",
    "entropy",
    "get_num_threads",
    "kl_divergence",
    "linear_cross_entropy",
    "linear_cross_entropy_grad",
    "log_probit",
    "log_softmax",
    "log_softmax_backward",
    "log_softmax_top_k",
    "logsumexp",
    "probit",
    "segment_log_softmax",
    "segment_logsumexp",
    "segment_softmax",
    "set_num_threads",
    "show_config",
    "softmax",
    "softmax_backward",
    "softmax_path",
]


def __getattr__(name: str) -> Any:
    if name in ("reference", "scipy", "torch"):
        return import_module(f".{name}", __name__)
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(_LAZY[name], __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def show_config() -> None:
    """Print the version, the ISA in use and the threads."""
    print(f"fastsoftmax {__version__}")
    print(f"ISA: {_isa.current()} (available: {', '.join(_isa.available())})")
    print(f"OpenMP: {'yes' if _team.HAS_OPENMP else 'no, built without it'}")
    print(f"threads: {get_num_threads()}")
