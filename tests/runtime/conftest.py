import sys
from types import SimpleNamespace

import pytest

from runtime.fakes import CupyArray, FakeCuda, TorchTensor
from tilec_runtime import driver


@pytest.fixture
def cuda(monkeypatch):
    """A fake driver that nothing has started yet."""
    fake = FakeCuda()
    monkeypatch.setitem(sys.modules, "cuda.bindings.driver", fake)
    monkeypatch.setattr(driver, "_driver", None)
    return fake


@pytest.fixture
def current_streams(monkeypatch):
    """Installs a fake torch and CuPy, and gives their current streams for a test to change."""
    streams = SimpleNamespace(torch=0, cupy=0)
    torch = SimpleNamespace(
        Tensor=TorchTensor, _C=SimpleNamespace(_cuda_getCurrentRawStream=lambda _: streams.torch)
    )
    cupy = SimpleNamespace(
        ndarray=CupyArray,
        cuda=SimpleNamespace(get_current_stream=lambda _: SimpleNamespace(ptr=streams.cupy)),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return streams
