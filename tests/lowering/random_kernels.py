"""Seeded random kernels, each with the result that a NumPy model gives for it.

The model carries which lanes are present. Data is integers, so results are exact in any order.
"""

import math
import random

import numpy as np

from lowering.harness import Guarded, kernel_of, window

EXTENTS = (1, 1, 2, 3, 4, 5, 6, 7, 8, 8, 12, 16, 16, 24, 31, 32, 48, 64, 100, 128, 256)
MAX_ELEMENTS = 4096


def prime_factors(number):
    factors, prime = [], 2
    while number > 1:
        while number % prime == 0:
            factors.append(prime)
            number //= prime
        prime += 1
    return factors


class RandomKernel:
    """Loads a tile `t`, puts it through some steps, and stores it."""

    def __init__(self, seed):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.dtype = np.dtype(self.random.choice(["int8", "int16", "int32", "int32", "int64"]))
        self.name = f"i{self.dtype.itemsize * 8}"
        warps = self.random.choice([None, None, None, 1, 2, 3, 4, 5, 8, 32])
        self.threads = 32 * (warps or 8)
        self.lines, self.inputs = [f"hint warps = {warps}"] if warps else [], {}
        shape = self.shape()
        source, self.tile, self.present = self.load(shape, padded=self.chance(0.2))
        self.lines.append(f"t = {source}")
        steps = [self.reshape, self.permute, self.broadcast, self.reduce, self.centre]
        steps += [self.add_loaded, self.add_coordinate, self.choose, self.loop, self.branch]
        for _ in range(self.random.randint(0, 5)):
            self.random.choice(steps)()
        if self.chance(0.4):
            self.reduce()
        self.store()

    def chance(self, probability):
        return self.random.random() < probability

    def shape(self):
        while True:
            shape = tuple(self.random.choices(EXTENTS, k=self.random.choice([1, 2, 2, 3, 4])))
            if math.prod(shape) <= MAX_ELEMENTS:
                return shape

    def placement(self, shape):
        """An array's extents, and an origin from which a tile of `shape` meets it."""
        extents, origin = [], []
        for n in shape:
            start = self.random.choice([0, 0, 0, n, 1, -1 if n > 1 else 0])
            room = self.random.choice([n, n, n + 8, self.random.randint(min(2, n), n)])
            extents.append(start + room)
            origin.append(start)
        return extents, tuple(origin)

    def view(self, extents):
        """A compact array's shape, and a function that takes a view of `extents` from it."""
        plain = self.chance(0.5)
        steps = [1 if plain else self.random.choice([1, 1, 1, -1, 2]) for _ in extents]
        skips = [0 if plain else self.random.choice([0, 0, 1, 4]) for _ in extents]
        order = list(range(len(extents)))
        if self.chance(0.3):
            self.random.shuffle(order)
        whole = [extents[a] * abs(steps[a]) + skips[a] for a in order]
        cuts = [tuple(slice(skip, None) for skip in skips)]
        cuts.append(tuple(slice(None, None, step) for step in steps))
        return whole, lambda array: array.transpose(np.argsort(order))[cuts[0]][cuts[1]]

    def layout(self, shape):
        """Often nothing; else a `layout=` that deals the extents' factors out at random."""
        if self.chance(0.65):
            return ""
        modes, stride = [(self.random.choice([1, 1, 1, 2, 3]), 0)], 1
        for extent in shape:
            factors = prime_factors(extent)
            self.random.shuffle(factors)
            for factor in factors:
                modes.append((factor, stride))
                stride *= factor
        self.random.shuffle(modes)
        threads, values = [(1, 0)], [(1, 0)]
        for mode in modes:
            fits = math.prod(n for n, _ in threads) * mode[0] <= self.threads
            (threads if fits and self.chance(0.85) else values).append(mode)
        (a, b), (c, d) = zip(*threads, strict=True), zip(*values, strict=True)
        return f", layout=({a}, {c}):({b}, {d})"

    def load(self, shape, padded):
        extents, origin = self.placement(shape)
        whole, view = self.view(extents)
        name = f"x{len(self.inputs)}"
        self.inputs[name] = array = view(self.numbers.integers(-99, 99, whole, self.dtype))
        tile, present = window(array, origin, shape)
        padding = ", padding_mode=PaddingMode.ZERO" if padded else ""
        text = f"load({name}, offset={origin}, shape={shape}{padding}{self.layout(shape)})"
        return text, tile, present | padded

    def rearrange(self, text, function):
        self.lines.append(f"t = {text}")
        self.tile, self.present = function(self.tile), function(self.present)

    def reshape(self):
        shape = [1] * self.random.randint(1, 4)
        for factor in prime_factors(self.tile.size):
            shape[self.random.randrange(len(shape))] *= factor
        self.rearrange(f"t.reshape({tuple(shape)})", lambda a: a.reshape(shape))

    def permute(self):
        axes = tuple(self.random.sample(range(self.tile.ndim), self.tile.ndim))
        self.rearrange(f"t.permute({axes})", lambda a: a.transpose(axes))

    def broadcast(self):
        extent, axis = self.random.choice(EXTENTS), self.random.randint(0, self.tile.ndim)
        if self.tile.size * extent <= MAX_ELEMENTS and self.tile.ndim < 5:
            shape = (*self.tile.shape[:axis], extent, *self.tile.shape[axis:])
            self.rearrange(
                f"broadcast_to(expand_dims(t, {axis}), {shape})",
                lambda a: np.broadcast_to(np.expand_dims(a, axis), shape),
            )

    def reduced(self):
        """A random reduction of `t` that keeps its axes: its text, values and present lanes."""
        rank, limits = self.tile.ndim, np.iinfo(self.dtype)
        axes = tuple(sorted(self.random.sample(range(rank), self.random.randint(1, rank))))
        name = self.random.choice(["sum", "sum", "max", "min", "prod", "argmax"])
        initial = {"sum": 0, "prod": 1, "min": limits.max}.get(name, limits.min)
        if name == "argmax":
            axes = axes[:1]
            masked = np.where(self.present, self.tile.astype(object), -math.inf)
            values = masked.argmax(axes[0], keepdims=True)
        else:
            function = getattr(np, name)
            values = function(self.tile, axes, keepdims=True, where=self.present, initial=initial)
        text = f"{name}(t, axis={axes}, keepdims=True).astype({self.name})"
        return text, values.astype(self.dtype), self.present.any(axes, keepdims=True)

    def reduce(self):
        text, self.tile, self.present = self.reduced()
        self.lines.append(f"t = {text}")

    def centre(self):
        text, values, _ = self.reduced()
        self.lines.append(f"t = t - {text}")
        self.tile = self.tile - values

    def add_loaded(self):
        shape = tuple(n if self.chance(0.8) else 1 for n in self.tile.shape)
        text, other, _ = self.load(shape, padded=True)
        self.lines.append(f"t = t * 3 + {text}")
        self.tile = self.tile * 3 + other

    def coordinate(self):
        shape = self.tile.shape
        text = f"arange({self.tile.size}).reshape({shape[::-1]}).astype({self.name})"
        values = np.arange(self.tile.size).reshape(shape[::-1]).astype(self.dtype)
        return f"{text}.permute({tuple(reversed(range(len(shape))))})", values.T

    def add_coordinate(self):
        text, values = self.coordinate()
        self.lines.append(f"t = t + {text}")
        self.tile = self.tile + values

    def choose(self):
        text, values = self.coordinate()
        self.lines.append(f"t = where({text} % 3 == 0, t, 7)")
        self.tile = np.where(values % 3 == 0, self.tile, 7).astype(self.dtype)
        self.present = self.present | (values % 3 != 0)

    def loop(self):
        trips, name = self.random.randint(0, 3), f"n{len(self.inputs)}"
        self.inputs[name] = trips
        self.lines += [f"for _ in range({name}):", "    t = t * 3 + 1"]
        for _ in range(trips):
            self.tile = self.tile * 3 + 1

    def branch(self):
        taken, name = self.chance(0.5), f"c{len(self.inputs)}"
        self.inputs[name] = taken
        text, other, present = self.load(self.tile.shape, padded=True)
        self.lines += [f"if {name}:", f"    t = {text}"]
        if taken:
            self.tile, self.present = other, present

    def store(self):
        extents, self.origin = self.placement(self.tile.shape)
        whole, view = self.view(extents)
        self.out = Guarded(whole, self.dtype, view)
        layout = self.layout(self.tile.shape)
        self.lines.append(f"store(out, offset={self.origin}, tile=t{layout})")

    def check(self):
        before = self.out.array.copy()
        kernel_of(", ".join([*self.inputs, "out"]), *self.lines)(
            *self.inputs.values(), self.out.array
        )
        origin = [-start for start in self.origin]
        values, written = window(self.tile, origin, before.shape)
        expected = np.where(written, values, before)
        np.testing.assert_array_equal(self.out.result(), expected, "\n".join(self.lines))
