"""What the hardware offers each thread."""

from tilec.cute.arch.barriers import barrier, barrier_arrive, sync_threads, sync_warp, syncthreads
from tilec.cute.arch.copy_groups import (
    cp_async_bulk_commit_group,
    cp_async_bulk_wait_group,
    cp_async_commit_group,
    cp_async_wait_group,
    fence_proxy,
)
from tilec.cute.arch.extremes import fmax, fmin
from tilec.cute.arch.indices import block_dim, block_idx, grid_dim, lane_idx, thread_idx, warp_idx
from tilec.cute.arch.mbarriers import (
    mbarrier_arrive,
    mbarrier_arrive_and_expect_tx,
    mbarrier_init,
    mbarrier_init_fence,
    mbarrier_wait,
)
from tilec.cute.arch.roles import (
    block_idx_in_cluster,
    cluster_barrier,
    elect_one,
    warpgroup_reg_alloc,
    warpgroup_reg_dealloc,
)
from tilec.cute.arch.warp import (
    WARP_SIZE,
    shuffle_sync,
    shuffle_sync_bfly,
    shuffle_sync_down,
    shuffle_sync_up,
    vote_all_sync,
    vote_any_sync,
    vote_ballot_sync,
    warp_reduction_max,
    warp_reduction_sum,
)
from tilec.cute.shared import alloc_smem, get_dyn_smem, smem_ptr

__all__ = [
    "WARP_SIZE",
    "alloc_smem",
    "barrier",
    "barrier_arrive",
    "block_dim",
    "block_idx",
    "block_idx_in_cluster",
    "cluster_barrier",
    "cp_async_bulk_commit_group",
    "cp_async_bulk_wait_group",
    "cp_async_commit_group",
    "cp_async_wait_group",
    "elect_one",
    "fence_proxy",
    "fmax",
    "fmin",
    "get_dyn_smem",
    "grid_dim",
    "lane_idx",
    "mbarrier_arrive",
    "mbarrier_arrive_and_expect_tx",
    "mbarrier_init",
    "mbarrier_init_fence",
    "mbarrier_wait",
    "shuffle_sync",
    "shuffle_sync_bfly",
    "shuffle_sync_down",
    "shuffle_sync_up",
    "smem_ptr",
    "sync_threads",
    "sync_warp",
    "syncthreads",
    "thread_idx",
    "vote_all_sync",
    "vote_any_sync",
    "vote_ballot_sync",
    "warp_idx",
    "warp_reduction_max",
    "warp_reduction_sum",
    "warpgroup_reg_alloc",
    "warpgroup_reg_dealloc",
]
