"""The limit on a syntax tree's depth, which lets the code after the front ends recurse."""

from __future__ import annotations

import ast

from tilec.limits import MAX_NESTING

TOO_DEEP = (
    f"the code is nested more than {MAX_NESTING} levels deep (each operator of a chain and each "
    "`elif` is a level); split it into several statements"
)


def too_deep(root: ast.AST) -> ast.AST | None:
    """A positioned node that lies past the limit, if there is one."""
    level = [root]
    for _ in range(MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
    return next((node for top in level for node in ast.walk(top) if hasattr(node, "lineno")), None)
