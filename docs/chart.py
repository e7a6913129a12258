"""Draws the README's chart: a dot for each ratio to a peer in the tables of performance.md."""

import math
import re
from html import escape
from pathlib import Path

from tilec.drawing.colours import PAGE_INK

PAGE = Path(__file__).with_name("performance.md")

# Each line's label and peer, its section of the page, and a pattern for the rows that it takes.
BEST = "the best peer"
LINES = [
    ("add, softmax, RMSNorm, transpose", BEST, "Memory-bound kernels", ""),
    ("reductions on rows of 33 to 262,144", BEST, "Any shape", r"\d"),
    ("offset views, odd permutations, lookups", BEST, "Any shape", r"\D"),
    ("layer norm, MoE, FFT, scans and more", BEST, "Workloads", ""),
    ("matmul, 2048³ to 8192³", "cuBLAS", "Tensor cores", r"matmul(?!.*sm_80).*cuBLAS"),
    ("matmul in fp8", "torch", "Tensor cores", "matmul, fp8"),
    ("matmul with bias and GELU", "torch", "Tensor cores", "matmul with"),
    ("attention", "cuDNN", "Tensor cores", "attention"),
    ("Gemm in bf16, odd shapes included", BEST, "Gemm", r"\d|silu"),
    ("Gemm in other types", "cuBLAS", "Gemm", r"(?!silu)\D"),
    ("the worst 5 of 16 small or odd cases", BEST, "Small and odd shapes", ""),
    ("matmul without Hopper's instructions", "cuBLAS", "Tensor cores", ".*sm_80"),
]
NOISE = 0.03
"""How far a ratio moves between runs, so that one within this of 1 is a tie."""
SLOWER, TIE, FASTER = "#d9662b", PAGE_INK, "#2f86e0"
TICKS = (0.5, 0.75, 1, 1.5, 2, 3, 4)

WIDTH, LEFT, RIGHT, TOP, PITCH = 820, 368, 712, 62, 25


def ratios(section):
    """For each row that has any, its text and its ratios to a peer."""
    text = re.search(rf"(?ms)^## {section}\n(.*?)(?=^## |\Z)", PAGE.read_text("utf-8"))[1]
    for table in re.findall(r"(?m)(?:^\|.*\n)+", text):
        head, _, *rows = (line[1:-1].split("|") for line in table.splitlines())
        columns = [at for at, name in enumerate(head) if re.search("Of .* peer", name)]
        if head[0].strip() == "Row length":  # every cell has a percentage and a ratio
            columns = range(1, len(head))
        for row in rows if columns else ():
            found = [float(x) for at in columns for x in re.findall(r"\d\.\d+", row[at])]
            yield "|".join(row).strip(), found


def lines():
    """Refuses to leave a row out, or to draw one twice."""
    for section in {line[2] for line in LINES}:
        for row, found in ratios(section):
            takers = [line for line in LINES if line[2] == section and re.match(line[3], row)]
            if len(takers) != 1 or not found:
                raise ValueError(f"this row needs ratios, and one of LINES to take it: {row}")
    for label, peer, section, pattern in LINES:
        yield label, peer, [x for row, xs in ratios(section) if re.match(pattern, row) for x in xs]


def across(ratio):
    return round(LEFT + (RIGHT - LEFT) * math.log(ratio / TICKS[0], TICKS[-1] / TICKS[0]), 1)


def colour(ratio):
    return TIE if round(abs(ratio - 1), 3) <= NOISE else FASTER if ratio > 1 else SLOWER


def text(words, x, y, more=""):
    return f'<text x="{x}" y="{y}" {more}>{escape(words)}</text>'


def dot(ratio, x, y):
    return f'<circle cx="{x}" cy="{y}" r="4.5" fill="{colour(ratio)}" fill-opacity=".75"/>'


def chart():
    """SVG with no background, in inks that suit light and dark pages."""
    title = "tilec's speed on an H100, as a multiple of its peer's"
    bottom = TOP + PITCH * len(LINES)
    parts = [f"<title>{title}</title>", text(title, 4, 18, 'font-size="16" font-weight="bold"')]
    for tick in TICKS:
        x, strength = across(tick), 1 if tick == 1 else 0.25
        parts += [
            f'<path d="M{x} {TOP - 4}V{bottom}" stroke="{PAGE_INK}" opacity="{strength}"/>',
            text(f"{tick}\N{MULTIPLICATION SIGN}", x, TOP - 11, 'text-anchor="middle"'),
        ]
    parts.append(text("against", 268, TOP - 11, 'font-style="italic"'))
    for at, (label, peer, found) in enumerate(lines()):
        y = TOP + PITCH * at + PITCH // 2
        span = " to ".join(dict.fromkeys(f"{x:.2f}" for x in (min(found), max(found))))
        parts += [text(label, 4, y + 5), text(peer, 268, y + 5)]
        parts += [dot(ratio, across(ratio), y) for ratio in found]
        parts.append(text(span, WIDTH - 4, y + 5, 'text-anchor="end"'))
    y = bottom + 22
    parts.append(text("Each dot is a measurement, on a log scale.", 4, y))
    keys = (0.5, "slower", LEFT), (1, f"a tie, within {NOISE:.0%}", 456), (2, "faster", 604)
    for ratio, words, x in keys:
        parts += [dot(ratio, x, y - 4), text(words, x + 10, y)]
    peers = f"{BEST.capitalize()} is the fastest of torch, torch.compile and Triton."
    parts.append(text(peers, 4, y + 19))
    height = y + 27
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" '
        f'viewBox="0 0 {WIDTH} {height}" role="img" font-size="14" fill="{PAGE_INK}" '
        "font-family=\"Helvetica,Arial,'Liberation Sans',sans-serif\">"
    )
    return "\n".join([opening, *parts, "</svg>\n"])
