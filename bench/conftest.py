"""Ends `pytest bench` with a table of ratios."""

from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

import pytest
from cases import Case
from harness import duration

TIMES: dict[Case, dict[str, float]] = {}


@pytest.fixture
def times() -> dict[Case, dict[str, float]]:
    return TIMES


@pytest.hookimpl(wrapper=True)
def pytest_terminal_summary(terminalreporter: Any) -> Iterator[None]:
    yield
    ratios = {case: t["NumPy"] / t["fastsoftmax"] for case, t in TIMES.items() if len(t) == 2}
    if ratios:
        terminalreporter.section("fastsoftmax, NumPy and their ratio")
        for case, ratio in ratios.items():
            ours, numpy = duration(TIMES[case]["fastsoftmax"]), duration(TIMES[case]["NumPy"])
            terminalreporter.line(f"{case!s:44}{ours:>10}{numpy:>10}{ratio:8.1f}x")
        mean, worst = geometric_mean(ratios.values()), min(ratios.values())
        terminalreporter.line(f"geometric mean {mean:.1f}x, worst {worst:.1f}x")
