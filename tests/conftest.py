import pytest
from hypothesis import HealthCheck, settings

import fastsoftmax as fs
from fastsoftmax import _isa

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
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
    before = fs.get_num_threads()
    yield fs.set_num_threads
    fs.set_num_threads(before)
