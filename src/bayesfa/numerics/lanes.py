"""Eight floats at a time, for the loops whose rows are too short for the compiler to vectorise.

The compiler's vector loops start to pay at dozens of numbers, and a model has a handful of
factors. So working arrays are `padded` with zeros to whole vectors, and their loops are written
out. LLVM maps the eight lanes onto whatever registers the processor has.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model

from bayesfa.numerics.lowering import address

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_POSITIONS = ir.VectorType(ir.IntType(32), LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def _holds_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and (array.dtype, array.layout) == (types.float64, "C")


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    first = address(context, builder, signature.args[:2], args[:2], LANES)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _as_lanes(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _POSITIONS(None))


def _call(builder: Any, name: str, result: Any, args: list[Any], *flags: str) -> Any:
    kind = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, args, fastmath=flags)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the numbers of a row from this index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=8, typ=_VECTOR)

    return (_lanes(array, index), build) if _holds_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the numbers of a row from this index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=8)

    return (types.none(array, index, _lanes), build) if _holds_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Ask for the numbers at this index to be brought into the cache."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, signature, args), cgutils.voidptr_t)
        # For reading, to be kept, and of data.
        hints = [cgutils.int32_t(value) for value in (0, 3, 1)]
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, *(hint.type for hint in hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *hints])

    return (types.none(array, index), build) if _holds_floats(array) else None


@intrinsic
def everywhere(_: Any, number: Any) -> Any:
    """Return a number in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _as_lanes(context, builder, signature.args[0], args[0])

    return _lanes(number), build


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Return x y + z. A single number stands for itself in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        each = zip(signature.args, args, strict=True)
        return _call(builder, "fmuladd", _VECTOR, [_as_lanes(context, builder, *a) for a in each])

    return _lanes(x, y, z), build


@intrinsic
def add_up(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        start = ir.DoubleType()(-0.0)
        return _call(builder, "vector.reduce.fadd", start.type, [start, args[0]], "reassoc")

    return types.float64(_lanes), build


@intrinsic
def padded(_: Any, length: Any) -> Any:
    """Return the length of the fewest whole vectors that hold so many numbers."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = args[0].type
        return builder.and_(builder.add(args[0], whole(LANES - 1)), whole(-LANES))

    return types.intp(types.intp), build
