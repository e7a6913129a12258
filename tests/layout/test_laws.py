"""The algebra against its definitions, by brute force over small layouts of mixed extents."""

import itertools
import math

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tilec import cute
from tilec.layout import Layout, LayoutError, leaves

law = settings(derandomize=True, max_examples=100, deadline=None, database=None)
EXTENTS = st.sampled_from([2, 3, 4, 1, 5, 6, 8])


def table(layout):
    """The offsets, computed without the code under test."""
    values = [0]
    for extent, stride in zip(leaves(layout.shape), leaves(layout.stride), strict=True):
        values = [value + step * stride for step in range(extent) for value in values]
    return values


def attempt(function, *args):
    try:
        return function(*args)
    except LayoutError:
        return None


@st.composite
def nestings(draw, extents, strides):
    layout = Layout(extents, strides)
    if len(extents) > 2 and draw(st.booleans()):
        begin = draw(st.integers(0, len(extents) - 2))
        return cute.group_modes(layout, begin, begin + 2)
    return layout


@st.composite
def arbitrary(draw, most_modes=3, least_stride=0):
    extents = draw(st.lists(EXTENTS, min_size=1, max_size=most_modes))
    return draw(nestings(extents, [draw(st.integers(least_stride, 12)) for _ in extents]))


@st.composite
def injective(draw, gaps=(1, 1, 2, 3), modes=(1, 3)):
    extents = draw(st.lists(EXTENTS, min_size=modes[0], max_size=modes[1]))
    strides, reach = [0] * len(extents), 1
    for place in draw(st.permutations(range(len(extents)))):
        strides[place] = reach * draw(st.sampled_from(gaps))
        reach = strides[place] * extents[place]
    return draw(nestings(extents, strides))


matrices = injective(gaps=(1,), modes=(2, 2))
swizzles = st.builds(
    cute.Swizzle, st.integers(0, 2), st.integers(0, 3), st.sampled_from([2, 3, -2])
)


@law
@given(arbitrary(least_stride=-4))
def test_indices_coordinates_and_tables_agree(layout):
    indices = range(cute.size(layout))
    assert [layout(i) for i in indices] == table(layout) == cute.offsets(layout).tolist()
    assert [layout(cute.idx2crd(i, layout.shape)) for i in indices] == table(layout)
    assert np.all(layout(np.array(indices)) == np.array(table(layout)))
    assert cute.cosize(layout) == max(table(layout)) - min(table(layout)) + 1


@law
@given(arbitrary(most_modes=4))
def test_coalesce_keeps_the_function_and_is_idempotent(layout):
    merged = cute.coalesce(layout)
    assert table(merged) == table(layout)
    assert cute.depth(merged) <= 1
    assert cute.coalesce(merged) == merged
    assert set(table(cute.filter(layout))) == set(table(layout))


@settings(law, max_examples=300)
@given(arbitrary(least_stride=-2), arbitrary(most_modes=2))
def test_composition_is_the_composed_function_or_an_error(a, b):
    if (result := attempt(cute.composition, a, b)) is not None:
        assert table(result) == [a(i) for i in table(b)]
        assert cute.product_each(result.shape) == cute.product_each(b.shape)


def test_composition_fails_only_when_no_layout_exists():
    def is_layout(values):
        shapes = {4: [(2, 2)], 6: [(2, 3), (3, 2)]}[len(values)]
        return any(table(Layout(s, (values[1], values[s[0]]))) == values for s in shapes)

    for strides in itertools.product([0, 1, 3, 4], repeat=3):
        a = Layout((2, 3, 4), strides)
        for b in map(Layout, [4, 4, 6, 6, 6], [3, 5, 1, 3, 4]):
            expected = [a(i) for i in table(b)]
            result = attempt(cute.composition, a, b)
            assert (result is not None) == is_layout(expected), (a, b)
            assert result is None or table(result) == expected


@law
@given(st.lists(EXTENTS, min_size=1, max_size=3), injective())
def test_composing_an_identity_gives_coordinates(shape, b):
    identity = cute.make_identity_layout(shape)
    if (result := attempt(cute.composition, identity, b)) is not None:
        for index, position in enumerate(table(b)):
            found = itertools.zip_longest(result(index) or (), identity(position), fillvalue=0)
            assert all(got == wanted for got, wanted in found)


@law
@given(injective(), st.integers(1, 200))
def test_a_layout_and_its_complement_cover_a_range_once(layout, cotarget):
    rest = cute.complement(layout, cotarget)
    both = sorted(table(cute.concatenate([layout, rest])))
    assert both == list(range(len(both)))
    assert len(both) >= cotarget
    assert table(rest) == sorted(table(rest))


@law
@given(arbitrary(least_stride=-2) | injective())
def test_right_inverse(layout):
    inverse = cute.right_inverse(layout)
    assert [layout(i) for i in table(inverse)] == list(range(cute.size(inverse)))


@law
@given(injective())
def test_left_inverse(layout):
    inverse = cute.left_inverse(layout)
    assert [inverse(offset) for offset in table(layout)] == list(range(cute.size(layout)))


@law
@given(arbitrary())
def test_left_inverse_of_any_layout_finds_an_index_or_raises(layout):
    if (inverse := attempt(cute.left_inverse, layout)) is not None:
        assert [layout(inverse(offset)) for offset in table(layout)] == table(layout)


@law
@given(EXTENTS, EXTENTS, EXTENTS, EXTENTS)
def test_divides_cut_a_matrix_into_tiles_and_round_up(rows, columns, height, width):
    matrix = Layout((rows, columns), (100, 1))
    grid = math.ceil(rows / height), math.ceil(columns / width)
    tiles = cute.zipped_divide(matrix, (height, width))
    assert cute.product_each(tiles[1].shape) == grid
    assert table(cute.flat_divide(matrix, (height, width))) == table(tiles)
    assert table(cute.tiled_divide(matrix, (height, width))) == table(tiles)
    logical = cute.logical_divide(matrix, (height, width))
    for i, j, m, n in np.ndindex(height, width, *grid):
        expected = (m * height + i) * 100 + n * width + j
        assert tiles((i, j), (m, n)) == logical((i, m), (j, n)) == expected


@law
@given(injective(), arbitrary(most_modes=2))
def test_a_divide_loses_no_element(layout, tile):
    if (tiles := attempt(cute.logical_divide, layout, tile)) is not None:
        assert set(table(tiles)) >= set(table(layout))
        assert table(tiles[0]) == [layout(i) for i in table(tile)]


@law
@given(injective(modes=(1, 2)), injective(modes=(1, 2)))
def test_copies_in_a_product_do_not_collide(block, tiler):
    if (result := attempt(cute.logical_product, block, tiler)) is not None:
        assert result[0] == block
        assert len(set(table(result))) == cute.size(block) * cute.size(tiler)


@law
@given(matrices, matrices)
def test_blocked_and_raked_products(block, tiler):
    blocked, raked = cute.blocked_product(block, tiler), cute.raked_product(block, tiler)
    inside = np.reshape(table(block), block.shape, order="F")
    copies = np.reshape(table(tiler), tiler.shape, order="F") * cute.size(block)
    for result, expected in [
        (blocked, np.kron(copies, inside * 0 + 1) + np.tile(inside, tiler.shape)),
        (raked, np.kron(inside, copies * 0 + 1) + np.tile(copies, block.shape)),
    ]:
        assert table(result) == expected.ravel(order="F").tolist()


@law
@given(matrices, matrices)
def test_each_thread_holds_one_patch_of_a_tv_layout(threads, values):
    shape, tv = cute.make_layout_tv(threads, values)
    row, column = np.unravel_index(table(tv), shape, order="F")
    height, width = values.shape
    owner = threads(row // height, column // width)
    slot = values(row % height, column % width)
    assert np.all(owner + slot * cute.size(threads) == np.arange(math.prod(shape)))


@law
@given(matrices, st.integers(1, 3), st.integers(1, 3))
def test_partitions_cover_a_matrix_once(threads, down, across):
    matrix = cute.row_major((threads.shape[0] * down, threads.shape[1] * across))
    parts = [cute.local_partition(matrix, threads, index) for index in range(cute.size(threads))]
    assert sorted(np.concatenate([cute.offsets(part) for part in parts])) == sorted(table(matrix))
    for coord in np.ndindex(threads.shape):
        assert parts[threads(coord)](0) == matrix(coord)


@law
@given(
    injective() | arbitrary(),
    st.none() | swizzles,
    st.sampled_from([8, 16, 24, 32]),
    st.sampled_from([8, 16, 24, 64]),
)
def test_a_recast_covers_the_same_bytes(layout, swizzle, old, new):
    def covered(layout, bits):
        return set((cute.offsets(layout)[:, None] * (bits // 8) + range(bits // 8)).ravel())

    layout = layout if swizzle is None else cute.composition(swizzle, layout)
    if (result := attempt(cute.recast_layout, new, old, layout)) is not None:
        assert covered(result, new) == covered(layout, old)


@law
@given(injective(), injective(), st.none() | swizzles, st.sampled_from([0, 0, 2, 3, 8]))
def test_a_common_vector_is_contiguous_in_both(a, b, swizzle, offset):
    b = cute.make_composed_layout(swizzle, offset, b)
    indices = table(cute.max_common_layout(a, b))
    assert len(indices) == cute.max_common_vector(a, b)
    assert [a(i) for i in indices] == [b(i) - b(0) for i in indices] == list(range(len(indices)))


@law
@given(swizzles)
def test_a_swizzle_permutes_its_period_and_undoes_itself(swizzle):
    period = np.arange(swizzle.period)
    assert sorted(swizzle(period)) == period.tolist()
    assert [swizzle(swizzle(int(offset))) for offset in period] == period.tolist()
