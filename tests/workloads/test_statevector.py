"""The state vector example: its results, its schedule, and the code that it becomes."""

import itertools
import re

import numpy as np
import pytest

from examples.statevector import Circuit, Gate, apply, apply_by_shuffles, schedule
from examples.statevector.circuit import pass_kernel
from examples.statevector.gates import gate_kernel, launch_of
from examples.statevector.reference import apply_plainly, brickwork, random_gate
from tilec.backend.ptxas import assemble, find_ptxas

DTYPES = [np.complex64, np.complex128]
GUARD = 64
X = np.array([[0, 1], [1, 0]])
ACCESS = r"(?:ld|st)\.global\.(\S+)"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def wide_tile(monkeypatch):
    """Large enough for each thread to hold 128 bits on every side of two targets."""
    monkeypatch.setattr("examples.statevector.gates.TILE_BYTES", 16384)


def one_by_one(gates, how=apply):
    return lambda state: [how(state, gate) for gate in gates]


def assert_applies(run, gates, qubits, dtype):
    noise = np.random.default_rng(1).standard_normal(2 * ((1 << qubits) + 2 * GUARD))
    memory = noise.view(np.complex128).astype(dtype)
    exact = memory.astype(np.complex128)
    one_by_one(gates, apply_plainly)(exact[GUARD:-GUARD])
    run(memory[GUARD:-GUARD])
    assert np.abs(memory - exact).max() < 8 * len(gates) ** 0.5 * np.finfo(dtype).eps
    assert (memory == exact)[np.r_[:GUARD, -GUARD:0]].all()


def random_circuit(rng, qubits, count, kinds=((1, 0), (2, 0), (1, 1))):
    """`kinds` are counts of targets and of controls."""
    drawn = ((rng.permutation(qubits), *kinds[rng.integers(len(kinds))]) for _ in range(count))
    return [random_gate(rng, tuple(order[:t]), tuple(order[t : t + c])) for order, t, c in drawn]


@pytest.mark.parametrize("how", [apply, apply_plainly])
def test_which_bit_is_which(device, how):
    flips_bit_1_if_bit_0 = np.eye(4)[[0, 3, 2, 1]]
    for gate, before, after in [
        (Gate(X, (2,)), 0b0001, 0b0101),
        (Gate(X, (2,), (0, 3)), 0b0001, 0b0001),
        (Gate(X, (2,), (0, 3)), 0b1001, 0b1101),
        (Gate(flips_bit_1_if_bit_0, (3, 2)), 0b1000, 0b1100),
        (Gate(flips_bit_1_if_bit_0, (2, 3)), 0b1000, 0b1000),
    ]:
        state = np.eye(16, dtype=np.complex64)[before]
        how(state, gate)
        assert (state == np.eye(16)[after]).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_target_and_pairs(device, rng, dtype):
    pairs = itertools.permutations((0, 1, 3, 4, 11), 2)
    gates = [random_gate(rng, targets) for targets in (*zip(range(12)), *pairs)]
    assert_applies(one_by_one(gates), gates, 12, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_controls(device, rng, dtype):
    cases = [((5,), (c,)) for c in (0, 1, 2, 6, 11, 13)] + [
        ((0,), (1, 9)),
        ((9, 4), (0, 7, 11)),
        ((12,), (13, 11)),
    ]
    gates = [random_gate(rng, *case) for case in cases]
    assert_applies(one_by_one(gates), gates, 14, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_shuffles(device, rng, dtype):
    gates = [random_gate(rng, (target,)) for target in range(5)]
    for qubits in (5, 10):
        assert_applies(one_by_one(gates, apply_by_shuffles), gates, qubits, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
def test_circuits(device, rng, dtype):
    toffoli = Gate(X, (5,), (0, 13))
    mixed = [*random_circuit(rng, 14, 20), toffoli, random_gate(rng, (3,))]
    for qubits, gates in [(14, brickwork(rng, 14, 3)), (14, mixed), (3, brickwork(rng, 3, 2))]:
        assert_applies(Circuit(gates), gates, qubits, dtype)


def test_an_empty_circuit_changes_nothing():
    state = np.ones(4, np.complex64)
    Circuit([])(state)
    assert (state == 1).all()


def test_a_circuit_on_one_qubit(device, rng):
    gates = [random_gate(rng, (0,)) for _ in range(3)]
    assert_applies(Circuit(gates), gates, 1, np.complex64)


@pytest.mark.parametrize("seed", range(20))
def test_a_schedule_keeps_the_meaning(seed):
    rng = np.random.default_rng(seed)
    gates, scheduled = random_circuit(rng, 9, 3 * seed + 1), []
    for qubits, cone in schedule.passes(schedule.fused(gates), 2, 6):
        assert len(qubits) <= 6 and {0, 1} <= set(qubits)
        for row, taken in schedule.steps(cone, 4):
            assert len(row) <= 4 and all(set(gate.targets) <= set(qubits) for gate in taken)
            assert all(abs(row.index(a) - row.index(b)) == 1 for a, b in (g.targets for g in taken))
            scheduled += taken
    assert_applies(one_by_one(scheduled, apply_plainly), gates, 9, np.complex128)


def test_twenty_layers_take_few_passes(rng):
    gates = schedule.fused(brickwork(rng, 28, 20))
    assert len(gates) == 270
    assert len(list(schedule.passes(gates, 3, 12))) <= 13


def far_codes(rng, qubits, count):
    """The kernels for every choice of `count` targets, which are few and divide by nothing."""
    state = np.zeros(1 << 16, np.complex64)
    gates = (random_gate(rng, t) for t in itertools.combinations(qubits, count))
    codes = {gate_kernel.compile(*launch_of(state, gate)[1]).ptx for gate in gates}
    assert len(codes) <= count
    assert not any(re.search(r"\b(div|rem)\.", ptx) for ptx in codes)
    return codes


@pytest.mark.parametrize(("count", "width"), [(1, "v4.b32"), (2, "v2.b32")])
def test_far_targets_share_kernels_that_move_each_side_in_one_access(rng, count, width):
    for ptx in far_codes(rng, (5, 6, 9, 15), count):
        assert re.findall(ACCESS, ptx) == [width] * (2 << count)


@pytest.mark.parametrize("count", [1, 2])
def test_far_targets_in_a_wide_tile_move_128_bits_at_a_time(rng, wide_tile, monkeypatch, count):
    monkeypatch.setattr("examples.statevector.gates.NEAR_BYTES", 128)
    for ptx in far_codes(rng, (4, 5, 9, 15), count):
        assert set(re.findall(ACCESS, ptx)) == {"v4.b32"}


def test_a_step_crosses_shared_memory_once_and_its_gates_stay_in_registers(rng):
    state = np.zeros(1 << 14, np.complex64)
    (passes,) = Circuit(brickwork(rng, 14, 2)).plan(state)
    compiled = pass_kernel.compile(state, passes.routes[0], *passes.tables, passes.tiling)
    assert compiled.ptx.count("st.shared") == compiled.ptx.count("ld.shared") == 32
    assert "shfl" not in compiled.ptx
    if find_ptxas():
        assembled = assemble(compiled.ptx, compiled.target)
        assert assembled.registers <= 128 and not assembled.spilled_bytes


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Gate(X, (0, 1)), "cannot act"),
        (lambda: Gate(np.eye(8), (0, 1, 2)), "one or two targets"),
        (lambda: Gate(X, (1,), (1,)), "must differ"),
        (lambda: Gate(X, (-1,)), "negative"),
        (lambda: apply(np.zeros(8, np.complex64), Gate(X, (3,))), "no qubit 3"),
        (lambda: Circuit([Gate(X, (0,), (3,))])(np.zeros(8, np.complex64)), "no qubit 3"),
        (lambda: apply(np.zeros(6, np.complex64), Gate(X, (0,))), "complex numbers"),
        (lambda: apply(np.zeros(8, np.float32), Gate(X, (0,))), "complex numbers"),
        (lambda: apply_by_shuffles(np.zeros(64, np.complex64), Gate(X, (5,))), "below 5"),
    ],
)
def test_mistakes(mistake, message):
    with pytest.raises(ValueError, match=message):
        mistake()


@pytest.mark.parametrize(
    ("dtype", "targets", "exchanges"),
    [
        (np.complex64, (2,), 0),
        (np.complex64, (1,), 1),  # a store would write halves of sectors
        (np.complex128, (0,), 1),
        (np.complex64, (2, 3), 2),  # and a load too would take a sector from each of 16 lines
    ],
)
def test_a_tile_changes_layout_only_where_accesses_would_be_wasteful(
    rng, wide_tile, dtype, targets, exchanges
):
    _, arguments = launch_of(np.zeros(1 << 14, dtype), random_gate(rng, targets))
    assert gate_kernel.compile(*arguments).ptx.count("st.shared") == 4 * exchanges
