"""Eight floats at a time, for the loops whose rows are too short for the compiler to vectorise.

The compiler's vector loops start to pay at dozens of numbers, and a model has a handful of
factors. So working arrays are `padded` with zeros to whole vectors, and their loops are written
out. LLVM maps the eight lanes onto whatever registers the processor has.
"""

from itertools import batched
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from bayesfa.numerics.addresses import address

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INT32 = ir.IntType(32)
_POSITIONS = ir.VectorType(_INT32, LANES)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


@register_model(_Lanes)
class _LanesInMemory(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, _VECTOR)


_lanes = _Lanes()


def _holds_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and (array.dtype, array.layout) == (types.float64, "C")


def _integers(index: Any) -> Any:
    """Return the type to which numba is to convert an index."""
    if isinstance(index, types.BaseTuple):
        return types.UniTuple(types.intp, len(index))
    return types.intp


def _floats(operand: Any) -> Any:
    """Return the type to which numba is to convert lanes or a single number."""
    return _lanes if operand == _lanes else types.float64


def _pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Return a pointer to the lanes that the first two arguments, an array and an index, name."""
    kind, index_kind = signature.args[:2]
    array = context.make_array(kind)(context, builder, args[0])
    if index_kind == types.intp:
        index = [args[1]]
    else:
        index = [builder.extract_value(args[1], axis) for axis in range(len(index_kind))]
    if len(index) != kind.ndim:
        raise TypeError(f"An array of {kind.ndim} axes needs as many indices, not {len(index)}.")
    first = address(context, builder, array.data, array.shape, index, LANES)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _as_lanes(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, _POSITIONS(None))


def _positions(positions: range) -> Any:
    return ir.VectorType(_INT32, len(positions))(list(positions))


def _call(builder: Any, name: str, result: Any, args: list[Any], *flags: str) -> Any:
    """Call one of LLVM's own functions."""
    function = builder.module.globals.get(name)
    if function is None:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = ir.Function(builder.module, kind, name)
    return builder.call(function, args, fastmath=flags)


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Return the numbers of a row from this index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, args), align=8, typ=_VECTOR)

    return (_lanes(array, _integers(index)), build) if _holds_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write the numbers of a row from this index on."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _pointer(context, builder, signature, args), align=8)

    return (types.none(array, _integers(index), _lanes), build) if _holds_floats(array) else None


@intrinsic
def look_up(_: Any, table: Any, places: Any, index: Any) -> Any:
    """Return the four numbers that start at each of these places of a table, as four vectors.

    The places are those from `index` on. Reading each four whole takes the fewest steps.
    """

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers, names = (
            context.make_array(kind)(context, builder, arg)
            for kind, arg in zip(signature.args[:2], args, strict=False)
        )
        whole, four, found = args[2].type, ir.VectorType(ir.DoubleType(), 4), []
        for lane in range(LANES):
            at = builder.add(args[2], whole(lane))
            name = builder.load(address(context, builder, names.data, names.shape, [at]))
            start = builder.zext(name, whole)
            place = address(context, builder, numbers.data, numbers.shape, [start], 4)
            found.append(builder.load(builder.bitcast(place, four.as_pointer()), align=8, typ=four))
        while len(found) > 2:
            both = _positions(range(2 * found[0].type.count))
            found = [builder.shuffle_vector(*pair, both) for pair in batched(found, 2)]
        columns = [builder.shuffle_vector(*found, _positions(range(c, 32, 4))) for c in range(4)]
        return context.make_tuple(builder, signature.return_type, columns)

    if not (_holds_floats(table) and places == types.uint32[::1]):
        return None
    return types.UniTuple(_lanes, 4)(table, places, types.intp), build


@intrinsic
def everywhere(_: Any, number: Any) -> Any:
    """Return a number in every lane."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return _as_lanes(builder, args[0])

    return _lanes(_floats(number)), build


@intrinsic
def fma(_: Any, x: Any, y: Any, z: Any) -> Any:
    """Return x y + z. A single number stands for itself in every lane."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        operands = [_as_lanes(builder, arg) for arg in args]
        return _call(builder, f"llvm.fmuladd.v{LANES}f64", _VECTOR, operands)

    return _lanes(_floats(x), _floats(y), _floats(z)), build


@intrinsic
def inverse_root(_: Any, vector: Any) -> Any:
    """Return 1 / sqrt(x)."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        root = _call(builder, f"llvm.sqrt.v{LANES}f64", _VECTOR, list(args))
        return builder.fdiv(_VECTOR([1.0] * LANES), root)

    return _lanes(_lanes), build


@intrinsic
def add_up(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        name, start = f"llvm.vector.reduce.fadd.v{LANES}f64", ir.DoubleType()(-0.0)
        return _call(builder, name, start.type, [start, args[0]], "reassoc")

    return types.float64(_lanes), build


@intrinsic
def padded(_: Any, length: Any) -> Any:
    """Return the length of the fewest whole vectors that hold so many numbers."""

    def build(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        whole = args[0].type
        return builder.and_(builder.add(args[0], whole(LANES - 1)), whole(-LANES))

    return types.intp(types.intp), build
