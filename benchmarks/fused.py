"""Matrix products with a bias and the exact GELU."""

import torch
from torch.nn import functional

from benchmarks.harness import (
    TILEC,
    TOLERANCES,
    Case,
    Problem,
    example,
    random_tensor,
    torch_compiled,
    writing,
)
from benchmarks.matmul import SIZES


def matmul_gelu_case(m: int, n: int, k: int, dtype: str = "bf16") -> Case:
    def build() -> Problem:
        a = random_tensor(m, k, dtype=dtype)
        # Scaled, so that the products fall where GELU curves and the bias matters.
        b = random_tensor(k, n, dtype=dtype).mul_(k**-0.5)
        bias = random_tensor(n, dtype=dtype)
        c = a.new_empty(m, n)
        inputs = a, b, bias
        contenders = {
            TILEC: writing(c, lambda: example("matmul_gelu").matmul_gelu(*inputs, c)),
            "torch": lambda: _matmul_gelu(*inputs),
            "torch.compile": torch_compiled(_matmul_gelu, *inputs),
            # CUDA graphs would add copies of the inputs to the time.
            "max-autotune": torch_compiled(
                _matmul_gelu, *inputs, mode="max-autotune-no-cudagraphs"
            ),
        }

        def reference() -> torch.Tensor:
            return _matmul_gelu(*(tensor.double() for tensor in inputs))

        return Problem(inputs, c, contenders, reference, TOLERANCES[dtype])

    return Case(f"matmul_gelu {dtype} {m}x{n}x{k}", build, flops=2 * m * n * k)


def _matmul_gelu(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
    return functional.gelu(torch.addmm(bias, a, b))


CASES = [matmul_gelu_case(size, size, size) for size in SIZES]
