"""How many of a kernel's blocks a GPU runs at once."""

from __future__ import annotations

from typing import Any

from tilec_runtime.driver import Device, checked
from tilec_runtime.errors import TileError
from tilec_runtime.plan import Launch


def resident_blocks(device: Device, function: Any, launch: Launch, kernel_name: str) -> int:
    """A positive multiple of the cluster size. The device's context must be current."""
    cuda = device.cuda
    doing = f"finding how many blocks of kernel '{kernel_name}' run at once"
    if launch.cluster > 1:
        # A cluster lies within one group of SMs, so some SMs may be left over.
        result = cuda.cuOccupancyMaxActiveClusters(function, _one_cluster(cuda, launch))
        blocks = int(checked(result, doing)) * launch.cluster
    else:
        result = cuda.cuOccupancyMaxActiveBlocksPerMultiprocessor(
            function, launch.threads, launch.shared_bytes
        )
        blocks = int(checked(result, doing)) * device.attribute("MULTIPROCESSOR_COUNT")
    if not blocks:
        raise TileError(
            f"kernel '{kernel_name}' does not fit on the {device.name}, with blocks of "
            f"{launch.threads} threads and {launch.shared_bytes} bytes of shared memory in "
            f"clusters of {launch.cluster}; use smaller tiles or clusters"
        )
    return blocks


def _one_cluster(cuda: Any, launch: Launch) -> Any:
    attribute = cuda.CUlaunchAttribute()
    attribute.id = cuda.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    shape = attribute.value.clusterDim
    shape.x, shape.y, shape.z = launch.cluster, 1, 1
    config = cuda.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = launch.cluster, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = launch.threads, 1, 1
    config.sharedMemBytes = launch.shared_bytes
    config.attrs, config.numAttrs = [attribute], 1
    return config
