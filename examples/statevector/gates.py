"""One gate at a time, in place. Qubit t is bit t of an amplitude's index."""

import operator
from dataclasses import dataclass

import numpy as np

import tilec
from tilec import cute

TILE_BYTES = 4096
SECTOR_BYTES = 32
NEAR_BYTES = 256
"""Only if it knows the targets within so many bytes can the compiler move those bytes together."""
LANE_QUBITS = 5
SHUFFLED = 512


@dataclass(frozen=True, eq=False)
class Gate:
    """A matrix that acts where all the controls are 1. `targets[i]` is bit i of its indices."""

    matrix: np.ndarray
    targets: tuple[int, ...]
    controls: tuple[int, ...] = ()

    def __post_init__(self):
        for name in ("targets", "controls"):
            object.__setattr__(self, name, tuple(map(operator.index, getattr(self, name))))
        if len(self.targets) not in (1, 2):
            raise ValueError(f"a gate has one or two targets, not {self.targets}")
        if np.shape(self.matrix) != (1 << len(self.targets),) * 2:
            raise ValueError(f"a matrix of {np.shape(self.matrix)} cannot act on {self.targets}")
        if len(set(self.qubits)) < len(self.qubits) or min(self.qubits) < 0:
            raise ValueError(f"a gate's qubits must differ and not be negative: {self.qubits}")

    @property
    def qubits(self):
        return (*self.targets, *self.controls)

    def matrix_on(self, qubits):
        """The gate's matrix, controls included, where `qubits[i]` is bit i of the indices."""
        states = np.arange(1 << len(qubits))
        bits = {qubit: states >> i & 1 for i, qubit in enumerate(qubits)}
        inner = sum(bits[target] << i for i, target in enumerate(self.targets))
        outer = states & ~sum(1 << qubits.index(target) for target in self.targets)
        acts = np.all([bits[control] for control in self.controls], axis=0)
        full = np.asarray(self.matrix)[np.ix_(inner, inner)] * (outer[:, None] == outer)
        return np.where(acts, full, np.eye(states.size))


def halves(tile, bit):
    """The elements of a flat tile whose position has a 0 at `bit`, and those with a 1."""
    pairs = tile.reshape((-1, 2, 1 << bit))
    return pairs[:, 0].reshape(-1), pairs[:, 1].reshape(-1)


def split(tile, bits):
    return (
        [p for half in halves(tile, bits[-1]) for p in split(half, bits[:-1])] if bits else [tile]
    )


def joined(parts, bits):
    """The inverse of `split`."""
    if not bits:
        return parts[0]
    both = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    rows = [joined(half, bits[:-1]).reshape((-1, 1 << bits[-1])) for half in both]
    return tilec.stack(rows, axis=1).reshape(-1)


def transformed(tile, matrix, bits):
    """A flat tile, after a matrix has acted on these ascending bits of its positions."""
    parts = split(tile, bits)
    return joined([sum(m * x for m, x in zip(row, parts, strict=True)) for row in matrix], bits)


def around(state, targets, rest):
    """The view [high, 2, low] or [high, 2, middle, 2, low], and indices into it.

    They take both sides of each target, where the other qubits spell `rest`.
    """
    shape, indices, below = (), (), 0
    for axis, target in enumerate(targets):
        side, gap = tilec.arange(2).reshape((2,) + (1,) * (axis + 1)), target - below
        shape, indices = (2, 1 << gap, *shape), (side, rest & (1 << gap) - 1, *indices)
        rest, below = rest >> gap, target + 1
    return state.reshape((state.shape[0] >> below, *shape)), (rest, *indices)


@tilec.kernel
def gate_kernel(state, matrix, far, controls, skips, NEAR: tilec.Constant, WIDTH: tilec.Constant):
    """`NEAR` has the low targets, and `far` the others, as run-time values.

    The qubits that are not in `far` number the tiles, and in their `WIDTH` low bits the columns of
    one. A control is a bit of a column, in the mask `controls`, or of a tile, in the tuple `skips`.
    """
    tile = tilec.bid(0)
    for bit in skips:
        tile += (tile & -bit) + bit  # inserts a 1
    rest = tile * (1 << WIDTH) + tilec.arange(1 << WIDTH)
    view, indices = around(state, far, rest)
    acts = touched = None
    if controls is not None:
        sectors = controls & -(SECTOR_BYTES * 8 // state.dtype.bitwidth)
        acts, touched = rest & controls == controls, rest & sectors == sectors
    old = tilec.gather(view, indices, mask=touched, padding_value=0)
    bits = (*NEAR, *range(WIDTH, WIDTH + len(far)))
    new = transformed(old.reshape(-1), matrix, bits).reshape(old.shape)
    tilec.scatter(view, indices, new if acts is None else tilec.where(acts, new, old), mask=touched)


@tilec.kernel
def shuffle_kernel(state, matrix, target):
    """Neighbouring lanes hold neighbouring amplitudes, so a low target pairs lanes of one warp."""
    layout = cute.make_layout((128, SHUFFLED // 128))
    tile = tilec.load(state, tilec.bid(0), SHUFFLED)
    with tilec.threads():
        own = tilec.fragment(tile, layout).load()
        other = cute.arch.shuffle_sync_bfly(own, 1 << target)
        stays, crosses = matrix[1][::-1] if cute.arch.lane_idx() >> target & 1 else matrix[0]
        tile = tilec.from_fragment(own * stays + other * crosses, layout, tile.shape)
    tilec.store(state, tilec.bid(0), tile)


def dtype_of(state, qubits):
    """NumPy's name for the dtype of a state, which must have these qubits."""
    name = str(state.dtype).removeprefix("torch.")
    if name not in ("complex64", "complex128") or state.ndim != 1 or len(state).bit_count() != 1:
        raise ValueError(f"a state is 2**n complex numbers, not {tuple(state.shape)} of {name}")
    if qubits and len(state) >> max(qubits) < 2:
        raise ValueError(f"a state of {len(state)} amplitudes has no qubit {max(qubits)}")
    return np.dtype(name)


def _scalars(matrix, dtype):
    """As arguments, a matrix needs neither a copy to the GPU nor loads."""
    return tuple(map(tuple, np.asarray(matrix, dtype)))


def launch_of(state, gate):
    """The grid and the arguments of `gate_kernel`."""
    dtype, targets = dtype_of(state, gate.qubits), sorted(gate.targets)
    matrix = _scalars(Gate(gate.matrix, gate.targets).matrix_on(targets), dtype)
    near = tuple(t for t in targets if dtype.itemsize << t < NEAR_BYTES)
    far = tuple(targets[len(near) :])
    tile = TILE_BYTES // dtype.itemsize
    width = tile.bit_length() - 1 - len(far)
    bits = sorted(1 << c - sum(t < c for t in far) for c in gate.controls)
    controls, skips = sum(bits) % (1 << width), tuple(bit >> width for bit in bits if bit >> width)
    grid = tilec.cdiv(len(state), tile << len(skips))
    return grid, (state, matrix, far, controls or None, skips, near, width)


def apply(state, gate):
    """Applies a gate to a NumPy or torch vector."""
    grid, arguments = launch_of(state, gate)
    gate_kernel[grid](*arguments)


def apply_by_shuffles(state, gate):
    """The same, for a gate on one of the five lowest qubits and without controls."""
    if len(gate.qubits) > 1 or gate.targets[0] >= LANE_QUBITS:
        raise ValueError(f"shuffles reach one qubit below {LANE_QUBITS}, not {gate.qubits}")
    matrix = _scalars(gate.matrix, dtype_of(state, gate.qubits))
    shuffle_kernel[tilec.cdiv(len(state), SHUFFLED)](state, matrix, gate.targets[0])
