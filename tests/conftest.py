import matplotlib
import matplotlib.pyplot as plt
import pytest
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def one_blas_thread():
    """Parallel workers would otherwise fight over the cores."""
    with threadpool_limits(1):
        yield


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="how many cases each generator makes")


def pytest_generate_tests(metafunc):
    if "seeds" in metafunc.fixturenames:
        batches = [range(at, at + 20) for at in range(0, metafunc.config.getoption("seeds"), 20)]
        metafunc.parametrize("seeds", batches, ids=lambda batch: f"from {batch[0]}")
