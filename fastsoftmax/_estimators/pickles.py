"""Brings the stored state of a classifier from any earlier release up to date."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

State: TypeAlias = dict[str, Any]
FORMAT_KEY = "_format"  # Release 0.1 stored none, which counts as format 0.


def _from_0_1(state: State) -> None:
    state.setdefault("counts", False)
    if "coef_" in state:
        state["optimality_gap_"] = np.nan  # That release proved no bound.
        state["_float32_results"] = np.asarray(state["coef_"]).dtype == np.float32
    for name in state.keys() & {"coef_", "intercept_"}:
        state[name] = np.asarray(state[name], np.float64)


def _add_penalty_factor(state: State) -> None:
    state["penalty_factor"] = None


# Entry i leads from format i to the next. A change to what classifiers store adds one.
MIGRATIONS: list[Callable[[State], None]] = [_from_0_1, _add_penalty_factor]


def stamped(state: State) -> State:
    return {**state, FORMAT_KEY: len(MIGRATIONS)}


def migrated(state: State) -> State:
    state = dict(state)
    if (stored := state.pop(FORMAT_KEY, 0)) > len(MIGRATIONS):
        raise ValueError("this classifier was stored by a later release of fastsoftmax; upgrade")
    for migrate in MIGRATIONS[stored:]:
        migrate(state)
    return state
