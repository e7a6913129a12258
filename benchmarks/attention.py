"""Forward attention against the cuDNN and FlashAttention backends of torch."""

import functools
import math

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.harness import TILEC, TOLERANCES, Case, Problem, example, random_tensor, writing


def attention_case(
    batch: int,
    heads: int,
    length: int,
    head_dim: int,
    causal: bool = False,
    kv_heads: int | None = None,
    dtype: str = "bf16",
) -> Case:
    kv_heads = kv_heads or heads
    # A head's scores take length² doubles, so the reference covers only a few heads.
    checked_heads = [(0, 0), (batch // 2, heads // 3), (batch - 1, heads - 1)]

    def build() -> Problem:
        q = random_tensor(batch, heads, length, head_dim, dtype=dtype)
        k, v = (random_tensor(batch, kv_heads, length, head_dim, dtype=dtype) for _ in range(2))
        o = torch.empty_like(q)

        def with_backend(backend: SDPBackend) -> torch.Tensor:
            with sdpa_kernel(backend):
                return functional.scaled_dot_product_attention(
                    q, k, v, is_causal=causal, enable_gqa=kv_heads < heads
                )

        def reference_head(item: int, head: int) -> torch.Tensor:
            shared = item, head // (heads // kv_heads)
            return _exact_attention(q[item, head], k[shared], v[shared], causal)

        contenders = {
            TILEC: writing(o, lambda: example("attention").attention(q, k, v, o, CAUSAL=causal)),
            "cudnn": functools.partial(with_backend, SDPBackend.CUDNN_ATTENTION),
            "flash": functools.partial(with_backend, SDPBackend.FLASH_ATTENTION),
        }
        return Problem(
            (q, k, v),
            o,
            contenders,
            lambda: torch.stack([reference_head(*at) for at in checked_heads]),
            TOLERANCES[dtype],
            lambda result: torch.stack([result[at] for at in checked_heads]),
        )

    shown_heads = f"{heads}/{kv_heads}" if kv_heads < heads else heads
    mask = "causal" if causal else "full"
    flops = 4 * batch * heads * length * length * head_dim
    return Case(
        f"attention {dtype} {batch}x{shown_heads}x{length}x{head_dim} {mask}",
        build,
        flops=flops // 2 if causal else flops,
    )


def _exact_attention(
    q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, causal: bool
) -> torch.Tensor:
    scores = q.double() @ k.double().t() / math.sqrt(q.shape[-1])
    if causal:
        scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -math.inf)
    return scores.softmax(-1) @ v.double()


CASES = [attention_case(4, 16, 8192, 128, causal) for causal in (False, True)]
