import functools
import importlib.util
import os

import pytest

from restride import _engine
from restride._cuda import driver


@functools.cache
def why_no_gpu():
    try:
        driver.require()
    except RuntimeError as error:
        return str(error)
    return None if importlib.util.find_spec("cupy") else "CuPy is not installed"


def pytest_addoption(parser):
    parser.addoption(
        "--rounds", type=float, default=1, help="multiply the number of generated copies by this"
    )


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture
def rounds(request):
    return lambda count: range(max(1, int(count * request.config.getoption("--rounds"))))


@pytest.fixture(scope="session", autouse=True)
def _private_kernel_cache(tmp_path_factory):
    os.environ.setdefault("RESTRIDE_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))


@pytest.fixture(autouse=True)
def _restore_tuning():
    host, device = _engine.host_tuning(), _engine.device_tuning()
    yield
    _engine.set_host_tuning(host)
    _engine.set_device_tuning(device)
