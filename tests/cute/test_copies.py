"""Copy atoms, tiled copies and predicates."""

import re

import numpy as np
import pytest

import tilec
from tilec import cute

SOURCE = """
kernel k(x: f16[M, N], y: f16[M, N], const BITS = 0, const FORM = "tensor"):
    grid cdiv(M, 8), cdiv(N, 64)
    hint warps = 1
    with threads():
        atom = cute.make_copy_atom(cute.CopyUniversalOp(), cute.Float16, num_bits_per_copy=BITS)
        tiled = cute.make_tiled_copy_tv(atom, cute.row_major((4, 8)), cute.row_major((1, 8)))
        own = tiled.get_slice(cute.arch.thread_idx()[0])
        at = bid(0), bid(1)
        src = own.partition_S(cute.local_tile(x, (8, 64), at))
        dst = own.partition_D(cute.local_tile(y, (8, 64), at))
        where = own.partition_S(cute.local_tile(cute.make_identity_tensor((M, N)), (8, 64), at))
        if FORM == "tensor":
            pred = where < (M, N)
        elif FORM == "elements":
            pred = cute.make_fragment_like(where, cute.Boolean)
            for i in static_iter(range(cute.size(pred))):
                pred[i] = cute.elem_less(where[i], (M, N))
        else:
            pred = where[(0, None), None, None] < (M, N)
        held = cute.make_fragment_like(src)
        cute.copy(atom, src, held, pred=pred)
        cute.copy(tiled, held, dst, pred=pred)
"""
predicated = tilec.from_source(SOURCE).k


def accesses(compiled):
    return re.findall(r"(?:ld|st)\.global\.(\S+)", compiled.ptx)


@pytest.mark.parametrize(
    ("columns", "bits", "form", "width"),
    [
        (72, 0, "tensor", "v4.b32"),
        (72, 128, "vectors", "v4.b32"),
        (72, 0, "elements", "v4.b32"),
        (72, 32, "tensor", "b32"),
        (76, 128, "tensor", "v2.b32"),
        (71, 128, "tensor", "b16"),
    ],
)
def test_a_predicated_copy_is_as_wide_as_the_facts_allow(device, columns, bits, form, width):
    x = np.arange(16 * 128).astype(np.float16).reshape(16, 128)
    y = np.full_like(x, -1)
    views = x[:11, :columns], y[:11, :columns]
    predicated(*views, BITS=bits, FORM=form)
    expected = np.full_like(x, -1)
    expected[:11, :columns] = views[0]
    np.testing.assert_array_equal(y, expected)
    compiled = predicated.compile(*views, BITS=bits, FORM=form)
    assert set(accesses(compiled)) == {width}
    assert "selp.b16" not in compiled.ptx


@tilec.kernel
def lower_triangle(x, y):
    with tilec.threads():
        t = cute.arch.thread_idx()[0]
        if t < 8:
            held = cute.full(cute.make_layout(8), -1, cute.Float32)
            row = cute.make_identity_tensor((8, 8))[t, None]
            cute.basic_copy_if(row < (8, t + 1), cute.local_tile(x, (1, 8), (t, 0)), held)
            cute.autovec_copy(held, cute.local_tile(y, (1, 8), (t, 0)))


def test_a_disabled_register_keeps_its_value(device):
    x = np.arange(64, dtype=np.float32).reshape(8, 8)
    y = np.zeros_like(x)
    lower_triangle[(1,)](x, y)
    np.testing.assert_array_equal(y, np.where(np.tri(8), x, -1))


class Transposing(cute.CopyOp):
    """Two threads read the rows of a 2 x 2 matrix, and receive its columns."""

    threads = 2
    follows_destination = True

    def layouts(self, dtype, bits):
        return cute.make_layout((2, 2), (2, 1)), cute.make_layout((2, 2), (1, 2))


class Pairs(cute.CopyOp):
    """Moves two elements at once, under one predicate."""

    def layouts(self, dtype, bits):
        return cute.make_layout((1, 2)), cute.make_layout((1, 2))

    def issue(self, src, dst, enabled):
        dst.write_all(src.read_all([enabled] * 2), [enabled] * 2)


PAIRS = cute.make_copy_atom(Pairs(), cute.Float32)


@tilec.kernel
def prefix(x, y):
    with tilec.threads():
        t, inside = cute.arch.thread_idx()[0], cute.make_identity_tensor(x.shape)
        src, dst, where = [cute.local_tile(whole, 4, t) for whole in (x, y, inside)]
        cute.copy(PAIRS, src, dst, pred=where < x.shape)


def test_an_instruction_needs_one_predicate_for_all_its_elements(device):
    x, y = np.arange(1, 17, dtype=np.float32), np.zeros(16, np.float32)
    prefix[(1,)](x[:10], y)
    np.testing.assert_array_equal(y, np.where(x <= 10, x, 0))
    with pytest.raises(tilec.TileError, match="Pairs moves 2 elements at once"):
        prefix[(1,)](x[:9], y)


def table(tensor):
    return [tensor[at] for at in range(cute.size(tensor))]


def test_partitions_have_cutes_shapes():
    atom = cute.make_copy_atom(cute.CopyUniversalOp(), cute.Float32, 64)
    tiled = cute.make_tiled_copy_tv(atom, cute.row_major((4, 32)), cute.row_major((1, 4)))
    part = tiled.get_slice(33).partition_S(cute.make_identity_tensor((8, 384, 5)))
    assert part.shape == ((2, 2), 2, 3, 5)
    assert table(part[None, 1, 2, 4]) == [(5, 260 + j, 4) for j in range(4)]


def test_each_side_of_an_atom_has_its_own_partition():
    atom = cute.make_copy_atom(Transposing(), cute.Float32)
    tiled = cute.make_tiled_copy(atom, cute.make_layout((4, 4), (1, 4)), (4, 4))
    own, matrix = tiled.get_slice(3), cute.make_identity_tensor((4, 4))
    assert table(own.partition_D(matrix)) == [(3, 0), (3, 1), (3, 2), (3, 3)]
    assert table(own.partition_S(matrix)) == [(2, 1), (3, 1), (2, 3), (3, 3)]


def test_retile_regroups_a_fragment_as_a_partition():
    atom = cute.make_copy_atom(cute.CopyUniversalOp(), cute.Float32, 128)
    small = cute.make_tiled_copy(
        cute.make_copy_atom(cute.CopyUniversalOp(), cute.Float32),
        cute.make_layout((4, 2), (1, 4)),
        (4, 2),
    )
    large = cute.make_tiled_copy(atom, cute.make_layout((4, (2, 2, 2)), (1, (8, 16, 4))), (8, 4))
    matrix = cute.make_identity_tensor((16, 12))
    retiled = large.retile(small.get_slice(1).partition_D(matrix))
    direct = large.get_slice(1).partition_D(matrix)
    assert cute.product_each(retiled.shape) == (8, 2, 3)
    assert table(retiled) == table(direct)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("=BITS", "=8", "at least the 16 bits"),
        ("=BITS", "=256", "32 threads of 8 values, which do not divide"),
        ("cute.Float16", "cute.Float32", "another width"),
        ("fragment_like(src)", "fragment_like(src, f32)", "does not convert"),
        ("fragment_like(src)", "fragment(f16, (4, 4, 1))", r"\(8,2,1\) and \(4,4,1\)"),
        ("where < (M, N)", "cute.full(3, True, cute.Boolean)", "3 predicates.*16 or 2 or 1"),
        ("cute.arch.thread_idx()[0]", "32", "no thread 32"),
        ("held, pred=pred", "held, mask=pred", "no option 'mask'"),
        ("cute.row_major((4, 8))", "(4, 8):(16, 1)", r"\(4,8\):\(16,1\)"),
        ("cute.local_tile(x, (8, 64), at)", "cute.make_tensor(x, 512)", "too few modes"),
        (
            "cute.local_tile(x, (8, 64), at)",
            "cute.make_tensor(x, ((3, 5), 64):((1, 7), 64))",
            "3,5",
        ),
    ],
)
def test_mistakes_are_located(old, new, message):
    x = np.zeros((8, 64), np.float16)
    with pytest.raises(tilec.TileError, match=message) as caught:
        tilec.from_source(SOURCE.replace(old, new)).k.compile(x, x.copy())
    assert caught.value.span.line > 5
