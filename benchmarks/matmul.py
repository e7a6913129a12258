"""Matrix products against cuBLAS."""

import functools
from collections.abc import Callable

import torch

from benchmarks.harness import TILEC, TOLERANCES, Case, Problem, example, random_tensor, writing
from tilec_runtime.arguments import read_argument

SIZES = (2048, 4096, 8192)


def matmul_case(
    m: int, n: int, k: int, dtype: str = "bf16", orders: str = "NN", arch: str | None = None
) -> Case:
    """`orders` has a letter for A and one for B: N for row-major, T for a transposed view."""

    def build() -> Problem:
        a, b = _operand(m, k, dtype, orders[0]), _operand(k, n, dtype, orders[1])
        c = a.new_empty(m, n)

        def launch() -> None:
            if k % 8 or n % 8:  # which `matmul` requires, and the batched example does not
                example("matmul_batched").matmul_batched(a[None], b[None], c[None])
            else:
                example("matmul").matmul(a, b, c)

        contenders = {
            TILEC: writing(c, _launch_compiled_for(arch, a, b, c) if arch else launch),
            "cublas": lambda: torch.matmul(a, b, out=c),
        }
        return Problem((a, b), c, contenders, lambda: a.double() @ b.double(), TOLERANCES[dtype])

    name = f"matmul {dtype} {m}x{n}x{k} {orders}" + (f" {arch}" if arch else "")
    return Case(name, build, flops=2 * m * n * k, in_mean=arch is None)


def _operand(rows: int, columns: int, dtype: str, order: str) -> torch.Tensor:
    if order == "T":
        return random_tensor(columns, rows, dtype=dtype).t()
    return random_tensor(rows, columns, dtype=dtype)


def _launch_compiled_for(arch: str, *tensors: torch.Tensor) -> Callable[[], None]:
    """A plain call would compile for the GPU that holds the tensors."""
    arguments = [read_argument(tensor, name) for tensor, name in zip(tensors, "abc", strict=True)]

    @functools.cache
    def checked_launch() -> Callable[[], None]:
        launcher = example("matmul").matmul.compile(*tensors, arch=arch).launcher()
        grid = launcher.grid(arguments)
        launcher.check(arguments, grid)
        return functools.partial(launcher.launch, arguments, grid)

    return lambda: checked_launch()()


CASES = [
    *(matmul_case(size, size, size, dtype) for dtype in ("bf16", "f16") for size in SIZES),
    *(
        matmul_case(4096, 4096, 4096, dtype, orders)
        for dtype in ("bf16", "f16")
        for orders in ("NT", "TN", "TT")
    ),
    matmul_case(4096, 4096, 4096, arch="sm_80"),
]
