"""Small, ragged and f32 shapes that the compiler was not tuned on."""

from benchmarks.memory import add_case, rmsnorm_case, softmax_case, transpose_case

CASES = [
    add_case(1_000_003),
    add_case(50_000_017, "f32"),
    softmax_case(4096, 200),
    softmax_case(32768, 4093),
    softmax_case(20000, 3000, "f32"),
    rmsnorm_case(512, 768),
    rmsnorm_case(30011, 5001),
    rmsnorm_case(20000, 2560, "f32"),
    transpose_case(1000, 520),
    transpose_case(16383, 16385),
    transpose_case(6000, 10000, "f32"),
]
