import os

import pytest
from hypothesis import HealthCheck, settings

import fastsoftmax as fs
from fastsoftmax import _isa

os.environ["MPLBACKEND"] = "agg"  # No test, and no example that one runs, opens a window.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(params=_isa.available())
def isa(request):
    """Runs a test on every ISA that the CPU has."""
    before = _isa.current()
    _isa.select(request.param)
    yield request.param
    _isa.select(before)


@pytest.fixture
def threads():
    """set_num_threads, undone afterwards."""
    yield fs.set_num_threads
    fs.set_num_threads(None)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    # scikit-learn's own checks skip themselves without its array API mode.
    skipped = [r for r in reporter.stats.get("skipped", []) if "array_api" not in r.nodeid]
    if skipped and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
