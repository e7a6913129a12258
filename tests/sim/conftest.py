import pytest

from tilec_runtime.driver import get_device


@pytest.fixture
def hopper(device):
    """`device`, for kernels that only Hopper runs."""
    if device == "cuda" and get_device().capability != (9, 0):
        pytest.skip("not a Hopper GPU")
    return device
