"""Leaner code from numba for the two things that the kernels do most.

Numba lets any index be negative, and counts a reference whenever an array changes hands. Most of
a kernel's code was spent on these, and so was most of the time to compile it. Here no index may
be negative but a vector's constant one, and what is taken out of an argument is not counted, since
the caller holds it. With ``NUMBA_BOUNDSCHECK=1`` a negative index raises an error.
"""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import Any

from numba.core import cgutils, ir, types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering
from numba.core.types.containers import BaseTuple

# Expressions whose result is a part of their operands.
_PARTS = {"getattr", "static_getitem", "exhaust_iter"}


def address(context: Any, builder: Any, kinds: Any, values: Any, width: int = 1) -> Any:
    """Return where a C-ordered array holds `width` numbers, given the array and a full index."""
    (kind, index_kind), (array, index) = kinds, values
    fields, offset = context.data_model_manager[kind], None
    several = isinstance(index_kind, BaseTuple)
    for axis, each in zip(range(kind.ndim), index_kind if several else [index_kind], strict=True):
        at = builder.extract_value(index, axis) if several else index
        at = context.cast(builder, at, each, types.intp)
        if axis or context.enable_boundscheck:
            length = builder.extract_value(array, [fields.get_field_position("shape"), axis])
        if context.enable_boundscheck:
            for beyond in {0, (width - 1) * (axis == kind.ndim - 1)}:
                cgutils.do_boundscheck(context, builder, builder.add(at, at.type(beyond)), length)
        if axis:
            at = builder.add(builder.mul(offset, length, flags=["nsw"]), at, flags=["nsw"])
        offset = at
    return builder.gep(fields.get(builder, array, "data"), [offset], inbounds=True)


class _Lean(Lower):
    @cached_property
    def _borrowed(self) -> set[str]:
        """Return the variables that only ever hold parts of the arguments, or plain numbers."""
        sources: dict[str, set[str | None]] = {}
        for block in self.blocks.values():
            for statement in block.find_insts(ir.Assign):
                sources.setdefault(statement.target.name, set()).update(self._sources(statement))
        borrowed = set(sources)
        while owners := {name for name in borrowed if not sources[name] <= borrowed}:
            borrowed -= owners
        return borrowed

    def _counted(self, variable: ir.Var) -> bool:
        model = self.context.data_model_manager[self.typeof(variable.name)]
        return bool(model.contains_nrt_meminfo())

    def _sources(self, statement: ir.Assign) -> list[str | None]:
        """Name the variables whose memory a value shares. None stands for new memory."""
        value = statement.value
        if isinstance(value, ir.Arg) or not self._counted(statement.target):
            return []
        if isinstance(value, ir.Var):
            return [value.name]
        if isinstance(value, ir.Expr) and value.op == "build_tuple":
            return [item.name for item in value.items]
        part = isinstance(value, ir.Expr) and value.op in _PARTS
        if part and isinstance(self.typeof(value.value.name), BaseTuple):
            return [value.value.name]
        return [None]

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        runtime = self.context.nrt
        runtime.incref = runtime.decref = lambda *_: None
        try:
            yield
        finally:
            del runtime.incref, runtime.decref

    def lower_inst(self, inst: ir.Inst) -> None:
        if isinstance(inst, ir.Del) and inst.value in self._borrowed:
            return
        borrowed = isinstance(inst, ir.Assign) and inst.target.name in self._borrowed
        with self._uncounted() if borrowed and self._counted(inst.target) else nullcontext():
            super().lower_inst(inst)

    def _element(self, array: ir.Var, index: ir.Var) -> Any:
        """Return the address of one number of a C-ordered array, or None for any other indexing."""
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        kinds = list(index_kind) if isinstance(index_kind, BaseTuple) else [index_kind]
        if not (isinstance(kind, types.Array) and kind.layout == "C" and len(kinds) == kind.ndim):
            return None
        if not all(isinstance(k, types.Integer) for k in kinds):
            return None
        if getattr(index_kind, "literal_value", 0) < 0:
            return None
        values = self.loadvar(array.name), self.loadvar(index.name)
        return address(self.context, self.builder, (kind, index_kind), values)

    def lower_getitem(self, resty: Any, expr: Any, value: Any, index: Any, signature: Any) -> Any:
        if (place := self._element(value, index)) is None:
            return super().lower_getitem(resty, expr, value, index, signature)
        dtype = self.typeof(value.name).dtype
        number = self.context.unpack_value(self.builder, dtype, place)
        return self.context.cast(self.builder, number, dtype, resty)

    def lower_setitem(self, target: Any, index: Any, value: Any, signature: Any) -> None:
        if (place := self._element(target, index)) is None:
            super().lower_setitem(target, index, value, signature)
            return
        dtype, given = self.typeof(target.name).dtype, self.typeof(value.name)
        number = self.context.cast(self.builder, self.loadvar(value.name), given, dtype)
        self.context.pack_value(self.builder, dtype, number, place)


@register_pass(mutates_CFG=True, analysis_only=False)
class LeanLowering(NativeLowering):
    """Numba's lowering pass, with the changes above."""

    _name = "bayesfa_lowering"
    lowering_class = _Lean
