"""A leaner compiler for the kernels, and the only module that uses numba's private classes.

`compiling` imports it under tested releases of numba, and nothing else may. It changes:

1. Lowering. Numba lets any index be negative, and counts a reference whenever an array changes
   hands. Here no index may be negative but a vector's constant one, and what is taken out of an
   argument is not counted, since the caller holds it.
2. Optimising. Numba optimises a routine by itself, and again in each of its callers. Here a kernel
   is optimised once, together with all that it calls.
3. Caching. Numba watches only a function's own file. Here a kernel is kept on disk until anything
   that it calls changes.
"""

import gc
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import binding
from numba import types
from numba.core import ir
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from bayesfa.numerics.addresses import address

# Expressions whose result is a part of their operands.
_PARTS = {"getattr", "static_getitem", "exhaust_iter"}
# How the names of compiled functions start, and those of the wrappers that Python calls.
_COMPILED, _WRAPPER = "_ZN", "_ZN7cpython"
# How a kernel is compiled is as much a part of its machine code as its own source.
_RECIPE = [
    Path(__file__).with_name(f"{name}.py").read_bytes()
    for name in ("addresses", "compiling", "lanes", "lean")
]


class _LeanLower(Lower):
    """Writes the LLVM code of one function, with plain indexing and fewer reference counts."""

    @cached_property
    def _borrowed(self) -> set[str]:
        """Return the variables that only ever hold parts of the arguments, or plain numbers."""
        sources: dict[str, set[str | None]] = {}
        for block in self.blocks.values():
            for statement in block.find_insts(ir.Assign):
                sources.setdefault(statement.target.name, set()).update(self._sources(statement))
        # Strike out each variable that may hold new memory, and then each that it is passed on to.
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
        if part and isinstance(self.typeof(value.value.name), types.BaseTuple):
            return [value.value.name]
        return [None]

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        """Hide the methods with which numba writes its reference counts."""
        runtime = self.context.nrt
        runtime.incref = runtime.decref = lambda *_: None
        try:
            yield
        finally:
            del runtime.incref, runtime.decref

    def lower_inst(self, inst: ir.Inst) -> None:
        if isinstance(inst, ir.Del) and inst.value in self._borrowed:
            return
        borrows = isinstance(inst, ir.Assign) and inst.target.name in self._borrowed
        if borrows and self._counted(inst.target):
            with self._uncounted():
                super().lower_inst(inst)
        else:
            super().lower_inst(inst)

    def _element(self, array: ir.Var, index: ir.Var) -> Any:
        """Return the address of one number of a C-ordered array, or None for any other indexing."""
        kind, index_kind = self.typeof(array.name), self.typeof(index.name)
        several = isinstance(index_kind, types.BaseTuple)
        kinds = list(index_kind) if several else [index_kind]
        if not (isinstance(kind, types.Array) and kind.layout == "C" and len(kinds) == kind.ndim):
            return None
        if not all(isinstance(k, types.Integer) for k in kinds):
            return None
        if getattr(index_kind, "literal_value", 0) < 0:
            return None
        context, builder = self.context, self.builder
        given, positions = self.loadvar(index.name), []
        for axis, axis_kind in enumerate(kinds):
            position = builder.extract_value(given, axis) if several else given
            positions.append(context.cast(builder, position, axis_kind, types.intp))
        fields, value = context.data_model_manager[kind], self.loadvar(array.name)
        data, shape = fields.get(builder, value, "data"), fields.get(builder, value, "shape")
        return address(context, builder, data, shape, positions)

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
class _LeanLowering(NativeLowering):
    """Numba's lowering pass, with the changes above."""

    _name = "bayesfa_lowering"
    lowering_class = _LeanLower


def _defined(module: binding.ModuleRef) -> list[binding.ValueRef]:
    return [function for function in module.functions if not function.is_declaration]


class _KernelCode(JITCodeLibrary):
    """A kernel's code with that of all its callees, which is optimised together and once."""

    vectorise = True

    def _optimize_functions(self, ll_module: binding.ModuleRef) -> None:
        ll_module.data_layout = self._codegen._data_layout
        passes = binding.create_new_function_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        for function in _defined(ll_module):
            passes.run(function, self._codegen._pass_builder())
            # Unpacking the arguments is long code that runs once in a call.
            if function.name.startswith(_WRAPPER):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        # A private function is passed only those fields of a tuple that it reads.
        for function in _defined(self._final_module):
            is_callee = function.linkage == binding.Linkage.linkonce_odr
            if is_callee and function.name.startswith(_COMPILED):
                function.linkage = binding.Linkage.internal
        options = binding.create_pipeline_tuning_options(speed_level=2 if self.vectorise else 1)
        options.loop_unrolling = options.loop_vectorization = self.vectorise
        builder = binding.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _RoutineCode(_KernelCode):
    """An inner routine's code. It is kept for its callers, and gets no machine code of its own."""

    def _optimize_final_module(self) -> None:
        for function in _defined(self._final_module):
            if function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        self._shared_module = self._final_module.clone()
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class _Pipeline(Compiler):
    """Numba's compiler, with the lowering and the optimising above."""

    def define_pipelines(self) -> list[Any]:
        """Return numba's passes, with our lowering. No kernel has closures or array formulas."""
        (manager,) = super().define_pipelines()
        manager.passes = [
            (_LeanLowering if step is NativeLowering else step, description)
            for step, description in manager.passes
            if step not in (InlineClosureLikes, NopythonRewrites)
        ]
        manager.finalize()
        return [manager]

    def compile_extra(self, func: FunctionType) -> Any:
        """Compile without the garbage collector, whose walks over PyMC would add a tenth."""
        state, collecting = self.state, gc.isenabled()
        kind = _RoutineCode if state.flags.no_cpython_wrapper else _KernelCode
        state.library = kind(state.targetctx.codegen(), func.__qualname__)
        state.library.vectorise = "reassoc" in state.flags.fastmath.flags
        state.library.enable_object_caching()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


def _contents(value: Any, scope: dict[str, Any], seen: set[int]) -> Iterator[Any]:
    """Yield all that numba freezes into a function: code, callees, constants and field names."""
    if isinstance(value, np.ndarray):
        yield value.tobytes()
    elif isinstance(value, int | float | str):
        yield value
    elif isinstance(value, tuple):
        for entry in value:
            yield from _contents(entry, scope, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        named = tuple(scope.get(name) for name in value.co_names)
        yield from _contents(value.co_consts + named, scope, seen)
    elif id(value) not in seen and hasattr(value, "_fields"):  # A class of named tuples.
        seen.add(id(value))
        yield value.__module__, value.__name__, value._fields
        yield from _contents(tuple(value.__annotations__.values()), scope, seen)
    elif id(value) not in seen and hasattr(value, "py_func"):  # A compiled function.
        seen.add(id(value))
        function = value.py_func
        parts = (function.__code__, function.__defaults__, *function.__annotations__.values())
        # Loading from the cache imports each callee's module.
        yield value.flavour, function.__module__
        yield from _contents(parts, function.__globals__, seen)


class _DiskCache(NullCache):
    """Numba's cache, under a name that covers the callees. Numba watches one file only."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    @cached_property
    def _files(self) -> Any:
        """Return the cache. It is named on first use, when all callees have been defined."""
        function = self._compiled.py_func
        contents = repr([_RECIPE, numba.config.BOUNDSCHECK, *_contents(self._compiled, {}, set())])
        named = FunctionType(function.__code__, function.__globals__)
        named.__qualname__ += "-" + hashlib.sha256(contents.encode()).hexdigest()[:16]
        try:
            return FunctionCache(named)
        except RuntimeError:  # No folder can be written to.
            return NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        return self._files.load_overload(sig, target_context)

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):
            self._files.save_overload(sig, cres)


def njit(
    function: Any, options: dict[str, Any], *, from_python: bool, makes_arrays: bool, inline: bool
) -> Any:
    """Compile like `numba.njit` with these options, and leave out what the function never uses."""
    compiled = numba.njit(
        function,
        pipeline_class=_Pipeline,
        no_cfunc_wrapper=True,
        no_cpython_wrapper=not from_python,
        _nrt=makes_arrays,  # A function that makes no array counts no references.
        forceinline=inline,
        **options,
    )
    compiled.flavour = sorted(options["fastmath"]), from_python, makes_arrays, inline
    compiled._cache = _DiskCache(compiled)
    return compiled
