"""Matrix products so small that BLAS would spend most of its time packing them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from models.jit import kernel

_ROWS, _NARROW = 5, 8
_WIDE = 32 if binding.get_host_cpu_features().get("avx512f") else 16  # two registers
_LONG = 4 * _WIDE
_MAX_CACHED_SIZE = 65_536  # numbers in the right-hand matrix


def _build_tile(height: int, width: int) -> Callable:
    """Fills `height` by `width` of a product, with every sum held in a vector register."""
    vector = ir.VectorType(ir.FloatType(), width)
    broadcast_mask = ir.Constant(ir.VectorType(ir.IntType(32), width), [0] * width)

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        *matrices, row, column = arguments
        left, right, out = (
            (kind, context.make_array(kind)(context, builder, value))
            for kind, value in zip(signature.args, matrices, strict=False)
        )

        def get_pointer(matrix: tuple, *index: Any, of: ir.Type = vector) -> Any:
            kind, array = matrix
            pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(pointer, of.as_pointer())

        rows = [builder.add(row, row.type(n)) for n in range(height)]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in rows]
        with cgutils.for_range(builder, builder.extract_value(left[1].shape, 1)) as loop:
            right_row = builder.load(get_pointer(right, loop.index, column), align=4)
            for row_index, total in zip(rows, sums, strict=True):
                factor = builder.load(get_pointer(left, row_index, loop.index, of=vector.element))
                scalar = builder.insert_element(vector(None), factor, ir.IntType(32)(0))
                broadcast = builder.shuffle_vector(scalar, scalar, broadcast_mask)
                term = builder.fmul(broadcast, right_row, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), term, flags=["contract"]), total)
        for row_index, total in zip(rows, sums, strict=True):
            builder.store(builder.load(total), get_pointer(out, row_index, column), align=4)

    @intrinsic
    def tile(_: Any, left: Any, right: Any, out: Any, row: Any, column: Any) -> tuple:
        return types.void(left, right, out, types.intp, types.intp), generate_code

    return tile


_wide_tile, _narrow_tile = _build_tile(_ROWS, _WIDE), _build_tile(_ROWS, _NARROW)
_long_strip, _wide_strip, _narrow_strip = (
    _build_tile(1, _LONG),
    _build_tile(1, _WIDE),
    _build_tile(1, _NARROW),
)


@kernel
def multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """`out = left @ right` in float32. The rows of `right` and `out` must be contiguous."""
    rows, columns = out.shape
    if columns < _NARROW or right.size > _MAX_CACHED_SIZE:
        np.dot(left, right, out)
        return
    aligned = columns - columns % _WIDE
    if rows < _ROWS:  # each sum is made in the same order, and so rounds as in a tile
        for row in range(rows):
            for column in range(0, columns - _LONG + 1, _LONG):
                _long_strip(left, right, out, row, column)
            for column in range(columns - columns % _LONG, aligned, _WIDE):
                _wide_strip(left, right, out, row, column)
            for column in range(aligned, columns, _NARROW):
                _narrow_strip(left, right, out, row, min(column, columns - _NARROW))
        return
    for start in range(0, rows, _ROWS):
        row = min(start, rows - _ROWS)  # the last tile overlaps the previous tile
        for column in range(0, aligned, _WIDE):
            _wide_tile(left, right, out, row, column)
        for column in range(aligned, columns, _NARROW):
            _narrow_tile(left, right, out, row, min(column, columns - _NARROW))
