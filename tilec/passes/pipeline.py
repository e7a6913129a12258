"""The passes, in order, from the elaborator's Tile IR to the Thread IR that is run."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tilec.analysis.aliasing import Aliasing
from tilec.analysis.host import LaunchFacts
from tilec.ir.control import Control
from tilec.ir.kernel import KernelIR
from tilec.ir.verifier import verify
from tilec.isa.base import Instruction
from tilec.passes.absence import mask_absent_lanes
from tilec.passes.barriers import insert_barriers
from tilec.passes.bounds import prove_bounds
from tilec.passes.dead_code import remove_dead_code
from tilec.passes.distribute import distribute
from tilec.passes.facts import complete_facts
from tilec.passes.fuse import fuse_multiply_adds
from tilec.passes.layouts import infer_layouts
from tilec.passes.mapping import Mapping, map_blocks
from tilec.passes.narrow import narrow_indices
from tilec.passes.shared_memory import allocate_shared_memory
from tilec.target import Target


@dataclass(frozen=True)
class Lowered:
    tiles: KernelIR
    """Tile IR, with absent lanes masked and multiply-adds fused."""
    threads: KernelIR
    mapping: Mapping
    shared_bytes: int


def lower(kernel: KernelIR, aliasing: Aliasing, launch: LaunchFacts, target: Target) -> Lowered:
    complete_facts(kernel.body, launch)
    prove_bounds(kernel.body)
    body = fuse_multiply_adds(mask_absent_lanes(kernel.body, launch))
    remove_dead_code(body)
    verify(body)
    tiles = replace(kernel, body=body)

    body, mapping = map_blocks(tiles, launch)
    team = mapping.team
    body = distribute(body, infer_layouts(body, team.threads), team, aliasing)
    remove_dead_code(body)
    shared_bytes = allocate_shared_memory(body, team.teams, target)
    body = narrow_indices(insert_barriers(body, team, aliasing))
    remove_dead_code(body)
    verify(body, lambda op: isinstance(op.kind, Instruction | Control))
    return Lowered(tiles, replace(kernel, body=body), mapping, shared_bytes)
