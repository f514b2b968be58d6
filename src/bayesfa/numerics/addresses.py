"""Where a number lies in a C-ordered array, as LLVM code. No index counts from the end."""

from typing import Any

from llvmlite import ir
from numba import config


def _check(context: Any, builder: ir.IRBuilder, first: Any, count: int, length: Any) -> None:
    """Raise an IndexError unless an axis of this length has `count` places from `first` on."""
    before = builder.icmp_signed("<", first, first.type(0))
    beyond = builder.icmp_signed(">", builder.add(first, first.type(count)), length)
    with builder.if_then(builder.or_(before, beyond), likely=False):
        context.call_conv.return_user_exc(builder, IndexError, ("index is out of bounds",))


def address(
    context: Any, builder: ir.IRBuilder, data: Any, shape: Any, index: list[Any], width: int = 1
) -> Any:
    """Return a pointer to `width` numbers of a row, given one integer for each axis."""
    if config.BOUNDSCHECK:
        for axis, position in enumerate(index):
            count = width if axis == len(index) - 1 else 1
            _check(context, builder, position, count, builder.extract_value(shape, axis))
    offset = index[0]
    for axis in range(1, len(index)):
        start = builder.mul(offset, builder.extract_value(shape, axis), flags=["nsw"])
        offset = builder.add(start, index[axis], flags=["nsw"])
    return builder.gep(data, [offset], inbounds=True)
