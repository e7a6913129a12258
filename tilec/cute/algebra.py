"""The layout algebra's functions of tensors, which here also take a tile kernel's arrays."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from tilec import layout
from tilec.cute.tensor import as_tensor
from tilec.cute.values import TensorSSA
from tilec.ops.tile import Array

_F = TypeVar("_F", bound=Callable[..., Any])


def _taking_arrays(function: _F, measures: bool = False) -> _F:
    """A function that only `measures` a shape takes a thread's values too."""

    def converted(argument: Any) -> Any:
        if measures and isinstance(argument, TensorSSA):
            return argument.shape
        return as_tensor(argument) if isinstance(argument, Array) else argument

    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        named = {name: converted(argument) for name, argument in keywords.items()}
        return function(*map(converted, arguments), **named)

    return cast(_F, call)


depth = _taking_arrays(layout.depth, measures=True)
rank = _taking_arrays(layout.rank, measures=True)
size = _taking_arrays(layout.size, measures=True)
append = _taking_arrays(layout.append)
coalesce = _taking_arrays(layout.coalesce)
composition = _taking_arrays(layout.composition)
cosize = _taking_arrays(layout.cosize)
flat_divide = _taking_arrays(layout.flat_divide)
flatten = _taking_arrays(layout.flatten)
get = _taking_arrays(layout.get)
group_modes = _taking_arrays(layout.group_modes)
local_partition = _taking_arrays(layout.local_partition)
local_tile = _taking_arrays(layout.local_tile)
logical_divide = _taking_arrays(layout.logical_divide)
make_layout_like = _taking_arrays(layout.make_layout_like)
prepend = _taking_arrays(layout.prepend)
select = _taking_arrays(layout.select)
slice_ = _taking_arrays(layout.slice_)
tiled_divide = _taking_arrays(layout.tiled_divide)
zipped_divide = _taking_arrays(layout.zipped_divide)
