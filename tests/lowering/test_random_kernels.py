import pytest

from lowering.random_kernels import RandomKernel


@pytest.mark.parametrize("seed", range(60))
def test_random_kernel_matches_numpy(device, seed):
    RandomKernel(seed).check()
