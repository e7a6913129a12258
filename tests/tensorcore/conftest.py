import pytest

from tensorcore.harness import use_arch


@pytest.fixture(params=["sm_90a", "sm_80"])
def arch(request, device, monkeypatch):
    """Runs a test with the code for Hopper, and again with that for Ampere."""
    use_arch(monkeypatch, request.param)
    return request.param
