"""What a launcher does before it needs a GPU."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from runtime.scale_kernel import scale_plan
from tilec_runtime.arguments import ArrayInfo
from tilec_runtime.errors import Span, TileError
from tilec_runtime.launcher import Launcher, enforce
from tilec_runtime.plan import Check, Parameter

X = ArrayInfo(4096, "f32", (1000,), (-2,))
Y = ArrayInfo(8200, "f32", (1000,), (1,))
ARGUMENTS = (X, Y, 2)
GRID = (8, 1, 1)


def launcher(**changes):
    return Launcher(replace(scale_plan(), **changes), lambda: pytest.fail("PTX is not needed"))


@pytest.mark.parametrize(
    ("given", "grid"),
    [
        (None, GRID),
        (0, (0, 1, 1)),
        ((3,), (3, 1, 1)),
        ([3, np.int64(4)], (3, 4, 1)),
        ((3, 2**40, 5), (3, 2**40, 5)),
    ],
)
def test_grids_have_three_extents(given, grid):
    assert launcher().grid(ARGUMENTS, given) == grid


@pytest.mark.parametrize("given", [(), (1, 2, 3, 4), 2.0, "8", (1, -1), True, (None,), 2**63])
def test_bad_grids_are_refused(given):
    with pytest.raises(TileError, match="grid"):
        launcher().grid(ARGUMENTS, given)


@pytest.mark.parametrize("declared", [None, (("stride", 0, 0), 1, 1)])
def test_a_missing_or_negative_declared_grid_is_refused(declared):
    with pytest.raises(TileError, match="grid"):
        launcher(grid=declared).grid(ARGUMENTS, None)


def test_every_guard_must_hold():
    aligned = [("eq", ("mod", ("address", position), 16), 0) for position in (0, 1)]
    assert launcher(guards=aligned[:1]).accepts(ARGUMENTS, GRID)
    assert not launcher(guards=aligned).accepts(ARGUMENTS, GRID)


def test_the_first_broken_check_is_shown_with_its_values():
    size = ("extent", 0, 0)
    span = Span("k.tile", 3, 5, "    require N <= WIDTH")
    broken = Check(("le", size, 512), "N <= WIDTH is false", (("N", size), ("WIDTH", 512)), span)
    checks = (Check(1, "kept"), broken, Check(0, "later"))
    for check in (launcher(checks=checks).check, lambda *rest: enforce(broken, *rest)):
        with pytest.raises(TileError) as caught:
            check(ARGUMENTS, GRID)
        assert caught.value.message == "N <= WIDTH is false (N = 1000, WIDTH = 512)"
        assert caught.value.span == span


def test_only_written_arrays_must_be_writable():
    with pytest.raises(TileError, match="'y', which is read-only"):
        launcher().check((replace(X, readonly=True), replace(Y, readonly=True), 2), GRID)


@pytest.mark.parametrize(
    ("dtype", "last", "beyond"), [("index", 2**63 - 1, 2**63), ("i8", -128, -129), ("u32", 0, -1)]
)
def test_integer_scalars_must_fit(dtype, last, beyond):
    check = launcher(parameters=(Parameter("n", dtype),)).check
    check([last], GRID)
    with pytest.raises(TileError, match=f"'n' does not fit.*n = {beyond}"):
        check([beyond], GRID)


def test_values_follow_the_plan():
    [(blocks, values)] = launcher().values(ARGUMENTS, GRID)
    assert (blocks, values) == (8, (1000, 4096, -2, 8200, 1, 2.0))
    assert type(values[-1]) is float


def test_importing_loads_no_compiler_framework_or_driver():
    script = "import sys, tilec_runtime.launcher; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"tilec", "lark", "llvmlite", "ml_dtypes", "torch", "cuda.bindings.driver"}
