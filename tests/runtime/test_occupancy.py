"""Persistent and clustered launches, on a fake driver."""

from dataclasses import replace

import numpy as np
import pytest

from runtime.fakes import SM_COUNT
from runtime.scale_kernel import PTX, run, scale_plan
from tilec_runtime.errors import TileError
from tilec_runtime.launcher import Launcher

SHARED_BYTES = 100_000


def launch(grids, **changes):
    plan = scale_plan(SHARED_BYTES)
    launcher = Launcher(replace(plan, launches=(replace(*plan.launches, **changes),)), lambda: PTX)
    for grid in grids:
        run(launcher, np.ones(4, np.float32), np.ones(4, np.float32), 2.0, grid=grid)


@pytest.mark.parametrize(("cluster", "occupancy", "resident"), [(1, 2, 2 * SM_COUNT), (4, 30, 120)])
def test_a_persistent_launch_has_at_most_the_resident_blocks(cuda, cluster, occupancy, resident):
    cuda.occupancy = occupancy
    launch([8, 1000, 2**40], cluster=cluster, persistent=True)
    assert [each.blocks for each in cuda.launches] == [8, resident, resident]
    assert cuda.occupancy_queries == [(128, SHARED_BYTES, cluster)]


def test_other_launches_keep_their_blocks(cuda):
    launch([1000], cluster=2)
    assert (cuda.launches[0].blocks, cuda.occupancy_queries) == (1000, [])


@pytest.mark.parametrize("cluster", [1, 2])
def test_a_kernel_of_which_nothing_is_resident_is_refused(cuda, cluster):
    cuda.occupancy = 0
    with pytest.raises(TileError, match="does not fit on the Fake GPU"):
        launch([8], cluster=cluster, persistent=True)


@pytest.mark.parametrize(("cluster", "opted_in"), [(8, False), (16, True)])
def test_large_clusters_are_opted_into(cuda, cluster, opted_in):
    launch([16], cluster=cluster)
    assert ("NON_PORTABLE_CLUSTER_SIZE_ALLOWED" in cuda.function_attributes) == opted_in
