"""Tensor maps as launch parameters, on a fake driver."""

import struct
from dataclasses import replace

import numpy as np
import pytest

from runtime.fakes import Status
from tilec_runtime.arguments import ArrayInfo, read_argument
from tilec_runtime.errors import TileError
from tilec_runtime.launcher import Launcher
from tilec_runtime.plan import Launch, LaunchPlan, Parameter, TensorMap
from tilec_runtime.tensor_maps import CACHED_MAPS

GRID = (1, 1, 1)
RECIPE = TensorMap(
    item_size=2,
    address=("address", 0),
    extents=tuple(("extent", 0, axis) for axis in (2, 1, 0)),
    strides=tuple(("mul", ("stride", 0, axis), 2) for axis in (1, 0)),
    box=(16, 8, 1),
    swizzle=128,
)


@pytest.fixture(autouse=True)
def parameter_sizes(cuda):
    cuda.parameter_sizes = (4, 128, 4, 8, 128)


def launcher(recipe=RECIPE):
    arguments = (
        ("u32", 2**32 - 1),
        ("tensor_map", recipe),
        ("i32", -5),
        ("f64", 0.5),
        ("tensor_map", replace(recipe, extents=(64,), strides=(), box=(32,), swizzle=0)),
    )
    launches = (Launch("probe", 1, 128, 0, arguments),)
    return Launcher(LaunchPlan("probe", (Parameter("x", "f16", 3),), GRID, (), (), launches), str)


def array(address=4096, shape=(3, 5, 60), strides=(640, 64, 1)):
    return ArrayInfo(address, "f16", shape, strides, device=0, source="dlpack")


def test_values_give_a_maps_geometry_as_it_is():
    [(_, values)] = launcher().values([array(0, (0, 1, 60), (7, 3, 1))], GRID)
    assert values == (2**32 - 1, (0, (60, 1, 0), (6, 14)), -5, 0.5, (0, (64,), ()))


def test_maps_are_passed_by_value_and_every_parameter_is_aligned(cuda):
    launcher().launch([array()], GRID)
    [launch] = cuda.launches
    assert launch.parameters == [
        struct.pack("I", 2**32 - 1),
        b"\1" * 128,
        struct.pack("i", -5),
        struct.pack("d", 0.5),
        b"\2" * 128,
    ]
    assert not np.any(np.array(launch.addresses) % (4, 64, 4, 8, 64))


@pytest.mark.parametrize(
    ("item_size", "swizzle", "type_code", "swizzle_code"),
    [(1, 0, 0, 0), (2, 32, 1, 1), (4, 64, 2, 2), (8, 128, 4, 3)],
)
def test_the_driver_gets_the_recipe(cuda, item_size, swizzle, type_code, swizzle_code):
    launcher(replace(RECIPE, item_size=item_size, swizzle=swizzle)).launch([array()], GRID)
    assert cuda.tensor_maps[0].format == (type_code, (16, 8, 1), (1, 1, 1), 0, swizzle_code, 2, 0)


@pytest.mark.parametrize(
    ("shape", "strides", "encoded"),
    [
        ((3, 5, 60), (640, 64, 1), ((60, 5, 3), (128, 1280))),
        ((3, 1, 60), (640, -3, 1), ((60, 1, 3), (128, 1280))),
        ((1, 5, 60), (2**50, 64, 1), ((60, 5, 1), (128, 640))),
        ((3, 0, 60), (7, 3, 1), ((1, 1, 1), (16, 16))),
    ],
)
def test_only_what_no_access_uses_is_replaced(cuda, shape, strides, encoded):
    launcher().launch([array(8192, shape, strides)], GRID)
    assert cuda.tensor_maps[0].geometry == (8192, *encoded)


def test_an_empty_array_gets_an_address(cuda):
    cuda.parameter_sizes = (128,)
    plan = launcher().plan
    launches = (Launch("probe", 1, 128, 0, (("tensor_map", RECIPE),)),)
    Launcher(replace(plan, launches=launches), str).launch([array(0, (3, 5, 0))], GRID)
    assert cuda.tensor_maps[0].geometry[0] > 0


def test_a_host_arrays_map_describes_its_copy(cuda):
    memory = np.ones(1024, np.float16)
    x = memory[-memory.ctypes.data % 16 // 2 :][:640].reshape(2, 5, 64)
    launcher().launch([read_argument(x, "x")], GRID)
    address, *shape = cuda.tensor_maps[0].geometry
    assert address != x.ctypes.data
    assert shape == [(64, 5, 2), (128, 640)]


def test_maps_are_cached_up_to_a_limit(cuda):
    probe = launcher()
    for address in (16, 32, 16):
        probe.launch([array(address)], GRID)
    assert len(cuda.tensor_maps) == 4
    assert cuda.launches[0].parameters == cuda.launches[2].parameters != cuda.launches[1].parameters

    for index in range(CACHED_MAPS):
        probe.launch([array(4096 + 16 * index)], GRID)
    cuda.tensor_maps.clear()
    probe.launch([array(16)], GRID)
    assert len(cuda.tensor_maps) == 2


def test_a_refused_map_is_described_and_nothing_is_launched(cuda):
    cuda.failures["cuTensorMapEncodeTiled"] = Status.CUDA_ERROR_INVALID_VALUE
    with pytest.raises(TileError, match=r"'probe', with extents \(60, 5, 3\).*INVALID_VALUE"):
        launcher().launch([array()], GRID)
    assert cuda.launches == []
