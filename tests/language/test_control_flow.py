"""Statements mean what they mean in Python, which is the oracle here."""

import random
import textwrap

import numpy as np
import pytest

import tilec as ct

NAMES = ("a", "b", "c")


class RandomProgram:
    """The body of a function of `n` and `m`, which ends whatever they are."""

    def __init__(self, seed):
        self.random, self.loops = random.Random(seed), 0

    def atom(self):
        return self.random.choice([*NAMES, *NAMES, "n", "m", str(self.random.randint(-3, 5))])

    def number(self):
        x, y, z = self.atom(), self.atom(), self.atom()
        forms = [x, f"{x} + {y}", f"({x} * {y} - {z}) % 23", f"{x} // 3", f"max({x}, {y}) - 1"]
        forms += [f"({x} or {y})", f"({x} and {y})", f"({x} if {y} < {z} else {z})"]
        return self.random.choice(forms)

    def test(self):
        x, y, z = self.atom(), self.atom(), self.atom()
        forms = [x, f"{x} < {y}", f"({x} + {y}) % 3 == 0", f"{x} <= {y} < {z}", f"not {x} % 2"]
        forms += [f"{x} > {y} and {z}", f"{x} == {y} or {z} > 2", f"{x} not in ({y}, 1)"]
        return self.random.choice(forms)

    def block(self, depth, in_loop):
        count = self.random.randint(1, 4 if depth < 2 else 2)
        lines = [line for _ in range(count) for line in self.statement(depth, in_loop)]
        if depth and self.random.random() < 0.3:
            lines.append(self.exit(in_loop))
        return [f"    {line}" for line in lines]

    def exit(self, in_loop):
        leave = f"return {self.number()}, a, c, sum(tile)"
        return self.random.choice([leave, "break", "break", "continue"]) if in_loop else leave

    def statement(self, depth, in_loop):
        name, other = self.random.sample(NAMES, 2)
        kind = self.random.randrange(8 if depth < 3 else 4)
        if kind == 0 and self.random.random() < 0.5:
            return [f"tile = (tile * 3 + {self.atom()}) % 101"]
        if kind < 2:
            return [f"{name} = ({self.number()} + {self.atom()}) % 19 - 4"]
        if kind == 2:
            return [f"{name}, {other} = {other}, {self.atom()}"]
        if kind == 3:
            return [f"if {self.test()}: {self.exit(in_loop)}"]
        if kind < 6:
            lines = [f"if {self.test()}:", *self.block(depth + 1, in_loop)]
        else:
            lines = [*self.loop_head(name), *self.block(depth + 1, in_loop=True)]
        if self.random.random() < 0.4:
            lines += ["else:", *self.block(depth + 1, in_loop)]
        return lines

    def loop_head(self, name):
        self.loops += 1
        fuel, x, y = f"fuel{self.loops}", self.atom(), self.atom()
        burn = f"    {fuel} += 1"
        step = self.random.choice(["1", "2", "-1", "-3", f"{self.atom()} % 5 - 2 or 1"])
        return self.random.choice(
            [
                [f"for {name} in range({x} % 4):"],
                [f"for {name} in range({x} % 7, {y} % 7, {step}):"],
                [f"for {name} in reversed(range({x} % 7, {y} % 7, {step})):"],
                [f"for {name} in ({x}, 2, {y}):"],
                [f"{fuel} = 0", f"while {fuel} < 4 and ({self.test()}):", burn],
                [f"{fuel} = 0", "while True:", burn, f"    if {fuel} > 3: break"],
            ]
        )

    def __str__(self):
        first, last = "    a, b, c, tile = 1, n, 2, arange(5)", "    return a, b, c, sum(tile)"
        return "\n".join([first, *self.block(0, in_loop=False), last])


def check_against_python(body):
    """Runs the body of a function of `n` and `m` on a grid of inputs, both ways."""
    scope = {"static_iter": iter, "arange": np.arange}
    exec(f"def program(n, m):\n{body}", scope)
    expected = [[scope["program"](n, m) for m in range(-1, 2)] for n in range(-2, 9)]
    expected = np.array(expected, np.int64).reshape(11, 3, -1)
    kernel = ct.from_source(
        f"fn program(n, m):\n{body}\n"
        "kernel run(out: i64[N, M, K]):\n"
        "    grid N, M\n"
        "    results = program(bid(0) - 2, bid(1) - 1)\n"
        "    for at, result in enumerate(results if isinstance(results, tuple) else [results]):\n"
        "        store(out, (bid(0), bid(1), at), full((1, 1, 1), result, i64))\n"
    ).run
    out = np.full_like(expected, -99)
    kernel(out)
    np.testing.assert_array_equal(out, expected, err_msg=body)


@pytest.mark.parametrize("seed", range(40))
def test_random_program(device, seed):
    check_against_python(str(RandomProgram(seed)))


PROGRAMS = {
    "counting down": "s = 0\nfor i in range(n + 2, 0, -1): s += i\nreturn s",
    "carried under if": "s = 0\nfor i in range(n):\n if i % 2: s += i\nreturn s",
    "counter after loop": "for i in range(3): pass\nreturn i",
    "counter reassigned": "s = 0\nfor i in range(n):\n i += 5\n s += i\nreturn s",
    "bound reassigned": "s = 0\nfor i in range(n):\n n -= 1\n s += n\nreturn s",
    "defined in endless loop": "while True:\n y = n * 2\n n -= 1\n if n < 0: break\nreturn y",
    "returns from endless loop": "while True:\n n += 2\n if n > 5: return n",
    "defined in both arms": "if n > m: y = 1\nelse: y = n\nreturn y",
    "other arm leaves": "if n > 0:\n if m: return 1\n else: return 2\nelse: y = n\nreturn y",
    "constant after return": "if n < 0: return 0\nat = 1\nif m: return 1\nreturn (5, 6)[at]",
    "many returns": "".join(f"if n + m == {i}: return {i * i}\n" for i in range(99)) + "return -1",
    "breaks": "s = 0\nfor i in static_iter(range(99)):\n if i > n: break\n s += i\nreturn s, i",
    "many continues": "s = 0\nfor i in range(n):\n"
    + "".join(f" if i == {2 * k}: continue\n t = {k}\n s += t\n" for k in range(20))
    + "return s",
    "else breaks the outer loop": "s = 0\nfor i in range(4):\n for j in range(n):\n"
    "  if j > i: break\n else: break\n s += 1\nreturn s",
    "tuple carried": "t = (0, (1, n))\nfor i in range(n): t = (t[1][0], (t[0] + t[1][0], i))\n"
    "return t[0], *t[1]",
    "temporary changes type": "t = None\nfor i in range(2): t = n + i\nreturn t",
    "negative division": "return -7 // 2, 7 // -2, -7 // -2, -7 % 2, 7 % -2, -7 % -2",
    "built-ins": "return any([n > 3, m]), all((n, m)), len(range(n, 9, 2)), sum((n, m), 3)",
    "ordered tuples": "return (n, m) < (2, 1), (n, m) >= (n,), *sorted((3, 1, 2))",
    "comparisons": "return (n, m) == (1, 0), (n, m) == (n,), 'ab' in 'abc', n is not None",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(device, name):
    check_against_python(textwrap.indent(PROGRAMS[name], "    "))


def test_argument_of_one_reassigned_in_a_loop(device):
    @ct.kernel
    def double(out, x, n):
        for _ in range(n):
            x = x * 2
        ct.store(out, (0,), ct.full((1,), x, ct.i64))

    out = np.zeros(1, np.int64)
    for x, n in [(1, 10), (3, 1), (1, 0), (1, 40)]:
        double[1](out, x, n)
        assert out[0] == x << n


def test_tiles_through_every_exit(device):
    @ct.kernel
    def total(x, out, stop):
        if ct.bid(0) == 1:
            return
        acc = 0
        for row in range(x.shape[0]):
            if row == 1:
                continue
            if row == stop:
                break
            if row > 3 + ct.bid(0):
                return
            acc = acc + ct.load(x, (row, 0), (1, 40))
        ct.store(out, (ct.bid(0), 0), acc)

    x = np.arange(240, dtype=np.float32).reshape(6, 40)
    out = np.zeros((3, 40), np.float32)
    total[3](x, out, 5)
    np.testing.assert_array_equal(out, [0 * x[0], 0 * x[0], x[[0, 2, 3, 4]].sum(0)])


def test_arrays_chosen_at_run_time(device):
    @ct.kernel
    def bounce(a, b, n):
        source, target = (a, b) if n > 0 else (b, a)
        for _ in range(abs(n)):
            ct.store(target, (0,), ct.load(source, (0,), (8,)) + 1)
            source, target = target, source

    for n, expected in [(3, (2, 3)), (-1, (11, 10))]:
        a, b = np.zeros(8, np.int32), np.full(16, 10, np.int32)[::2]
        bounce[1](a, b, n)
        assert (a == expected[0]).all()
        assert (b == expected[1]).all()


def test_types_promote_where_they_meet(device):
    @ct.kernel
    def meet(x, n):
        half, start, count, wide = ct.load(x, (0,), (4,)), 0.0, 0, 0xCBF29CE484222325
        single = half
        for _ in range(n):
            for _ in range(n):
                start, count, wide = start + half, count + 1, wide ^ ct.u64(n)
                single = single + ct.f32(1)
        chosen = half if n > 1 else 2
        assert (start.dtype, single.dtype, chosen.dtype) == (ct.f16, ct.f32, ct.f16)
        assert wide.dtype == ct.u64
        ct.store(x, (0,), start + single + chosen + count)

    x = np.ones(4, np.float16)
    meet[1](x, 2)
    assert (x == 4 + 5 + 1 + 4).all()


def test_literals_keep_their_precision(device):
    tenth = 0.1

    @ct.kernel
    def add(out, whole, argument, n):
        for at, term in enumerate((0.1, tenth, argument, 0.1 if n else 0.2)):
            ct.store(out, (at,), ct.zeros((1,), ct.f64) + term)
        ct.store(whole, (0,), ct.full((1,), (ct.uint32(3) * 2654435761) >> 16, ct.i64))
        ct.store(whole, (1,), ct.full((1,), ct.cdiv(-36, 5), ct.i64))

    out, whole = np.zeros(4), np.zeros(2, np.int64)
    add[1](out, whole, 0.1, 1)
    assert out.tolist() == [0.1] * 4
    assert whole.tolist() == [55974, -7]
