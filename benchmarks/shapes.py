"""Offset views, odd extents, and very short and very long rows, each from the plain example."""

from benchmarks.memory import add_case, permute_case, rmsnorm_case, softmax_case, transpose_case
from benchmarks.workloads.cross_entropy import cross_entropy_case
from benchmarks.workloads.embedding import lookup_case

_ELEMENTS = 1 << 27
_LENGTHS = 33, 127, 1000, 4093, 32768, 50257, 131072, 262144

CASES = [
    add_case(2 * _ELEMENTS + 3, "i8", (1, 6, 11)),
    add_case(_ELEMENTS + 3, "bf16", (1, 3, 0)),
    add_case(_ELEMENTS + 3, "bf16", (5, 2, 7)),
    add_case(_ELEMENTS + 3, "f32", (1, 2, 3)),
    *(
        case(_ELEMENTS // length, length)
        for case in (softmax_case, rmsnorm_case, cross_entropy_case)
        for length in _LENGTHS
    ),
    lookup_case(65536, 400000, 301),
    lookup_case(32768, 50257, 1401),
    transpose_case(16383, 16385),
    permute_case((509, 515, 1023), (2, 0, 1)),
    permute_case((509, 515, 1023), (0, 2, 1)),
    permute_case((509, 515, 1023), (2, 1, 0)),
    permute_case((509, 515, 1023), (1, 0, 2)),
    permute_case((63, 255, 127, 129), (0, 2, 3, 1)),
    permute_case((31, 1023, 33, 127), (0, 2, 1, 3)),
    permute_case((509, 17, 31, 1001), (3, 2, 1, 0)),
]
