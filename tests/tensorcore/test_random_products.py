"""Seeded random loops. TILEC_RANDOM_PRODUCTS sets how many run."""

import os
import random

import pytest

from tensorcore.harness import (
    DTYPES,
    STORAGES,
    accumulator_for,
    check_loop,
    schedule_for_many_waves,
    use_arch,
)
from tilec import TileError
from tilec.sim import shuffled


def random_case(seed):
    dice = random.Random(seed)
    dtype = dice.choice([*DTYPES, *["f16", "bf16"] * 4])
    oldest = "sm_89" if dtype.startswith("f8") else "sm_80"
    arch = dice.choice(["sm_90a"] * 4 + [oldest, oldest, "sm_89", "sm_90"])
    tile = (
        dice.choice([1, 8, 16, 24, 48, 64, 64, 72, 96, 128, 128, 192, 208, 256]),
        dice.choice([1, 8, 12, 16, 24, 40, 64, 64, 96, 128, 192, 208, 264]),
        dice.choice([4, 16, 24, 32, 32, 48, 64, 64, 96, 128]),
    )
    tiles = (3, 2, 5) if tile[2] < 64 else (3, 2, 3)
    size = [dice.randint(1, extent * count) for extent, count in zip(tile, tiles, strict=True)]
    grain = dice.choice([1, 16])
    hints = {"warps": [1, 2, 3, 4, 8, 12, 16], "stages": [2, 3, 5], "cluster": [2]}
    return arch, {
        "tile": tile,
        "size": tuple(n + -n % grain for n in size),
        "dtype": dtype,
        "out": dice.choice(["f16", "bf16", "f32"]) if accumulator_for(dtype) == "f32" else None,
        "storages": tuple(dice.choice(STORAGES + STORAGES[:2] * 4) for _ in range(3)),
        "computed": dice.choice(["", "", "", "", "a", "b", "ab"]),
        **{name: dice.choice(values) for name, values in hints.items() if dice.random() < 0.3},
    }


@pytest.mark.parametrize("seed", range(int(os.environ.get("TILEC_RANDOM_PRODUCTS", 12))))
def test_random_product(device, monkeypatch, seed):
    arch, case = random_case(seed)
    use_arch(monkeypatch, arch)
    if seed % 2:
        schedule_for_many_waves(monkeypatch)
    with shuffled(seed):
        try:
            check_loop(**case)
        except TileError as error:
            if "would fit" not in error.message:
                raise
            pytest.skip("the tile is too large")
