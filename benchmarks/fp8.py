"""Products of e4m3 matrices, both K-major, against cuBLAS through `torch._scaled_mm`."""

import torch

from benchmarks.harness import TILEC, TOLERANCES, Case, Problem, example, random_tensor, writing

_SCALE = 0.375
_FAST_TOLERANCE = 2e-2
"""The tensor cores' own fp8 accumulator keeps fewer bits than an f32."""


def matmul_fp8_case(m: int, n: int, k: int, fast: bool) -> Case:
    def build() -> Problem:
        a = random_tensor(m, k, dtype="f32").to(torch.float8_e4m3fn)
        b = random_tensor(n, k, dtype="f32").to(torch.float8_e4m3fn).t()
        c = a.new_empty(m, n, dtype=torch.bfloat16)
        scales = [torch.tensor(scale, device=a.device) for scale in (_SCALE, 1.0)]
        contenders = {
            TILEC: writing(c, lambda: example("matmul_fp8").matmul_fp8(a, b, c, _SCALE, FAST=fast)),
            "cublas": lambda: torch._scaled_mm(
                a, b, *scales, out_dtype=c.dtype, use_fast_accum=fast
            ),
        }
        tolerance = _FAST_TOLERANCE if fast else TOLERANCES["bf16"]
        return Problem((a, b), c, contenders, lambda: a.double() @ b.double() * _SCALE, tolerance)

    name = f"matmul_fp8 {m}x{n}x{k} {'fast' if fast else 'accurate'}"
    return Case(name, build, flops=2 * m * n * k)


CASES = [matmul_fp8_case(4096, 4096, 4096, fast) for fast in (False, True)]
