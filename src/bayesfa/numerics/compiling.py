"""How kernels are compiled, and kept on disk until anything that they call changes."""

import gc
import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import numpy as np
from llvmlite import binding
from numba import njit
from numba.core.caching import FunctionCache, NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from bayesfa.numerics import lowering

# How a kernel is compiled is as much a part of its machine code as its own source.
_RECIPE = [
    Path(__file__).with_name(f"{name}.py").read_bytes()
    for name in ("compiling", "lowering", "lanes", "variates")
]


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
        yield from _contents((*value.co_consts, *map(scope.get, value.co_names)), scope, seen)
    elif id(value) not in seen and hasattr(value, "_fields"):
        seen.add(id(value))
        yield value.__module__, value.__name__, value._fields
        yield from _contents(tuple(value.__annotations__.values()), scope, seen)
    elif id(value) not in seen and hasattr(value, "py_func"):
        seen.add(id(value))
        function = value.py_func
        parts = (function.__code__, function.__defaults__, *function.__annotations__.values())
        yield value.flavour
        yield from _contents(parts, function.__globals__, seen)


class _DiskCache(NullCache):
    """Numba's cache, under a name that covers the callees. Numba watches one file only."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    @cached_property
    def _files(self) -> Any:
        function = self._compiled.py_func
        contents = repr([_RECIPE, *_contents(self._compiled, {}, set())])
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


def _defined(module: binding.ModuleRef) -> list[binding.ValueRef]:
    return [function for function in module.functions if not function.is_declaration]


class _Whole(JITCodeLibrary):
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
            if function.name.startswith("_ZN7cpython"):
                function.add_function_attribute("noinline")
                function.add_function_attribute("optnone")

    def _optimize_final_module(self) -> None:
        # A private function is passed only those fields of a tuple that it reads.
        for function in _defined(self._final_module):
            if function.linkage == binding.Linkage.linkonce_odr and function.name[:3] == "_ZN":
                function.linkage = binding.Linkage.internal
        options = binding.create_pipeline_tuning_options(speed_level=1 + self.vectorise)
        options.loop_unrolling = options.loop_vectorization = self.vectorise
        builder = binding.create_pass_builder(self._codegen._tm, options)
        passes = builder.getModulePassManager()
        passes.add_refprune_pass()
        passes.run(self._final_module, builder)


class _Piece(_Whole):
    """An inner routine's code. It is kept for its callers, and gets no machine code of its own."""

    def _optimize_final_module(self) -> None:
        for function in _defined(self._final_module):
            if function.linkage == binding.Linkage.external:
                function.linkage = binding.Linkage.linkonce_odr
        self._shared_module = self._final_module.clone()
        passes = binding.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(self._final_module, self._codegen._pass_builder())


class Pipeline(Compiler):
    """Numba's compiler, which by itself would optimise a routine again in each of its callers."""

    def define_pipelines(self) -> list[Any]:
        """Return numba's passes, with our lowering. No kernel has closures or array formulas."""
        (manager,) = super().define_pipelines()
        manager.passes = [
            (lowering.LeanLowering if step is NativeLowering else step, description)
            for step, description in manager.passes
            if step not in (InlineClosureLikes, NopythonRewrites)
        ]
        manager.finalize()
        return [manager]

    def compile_extra(self, func: FunctionType) -> Any:
        """Compile without the garbage collector, whose walks over PyMC would add a tenth."""
        state, collecting = self.state, gc.isenabled()
        kind = _Piece if state.flags.no_cpython_wrapper else _Whole
        state.library = kind(state.targetctx.codegen(), func.__qualname__)
        state.library.vectorise = "reassoc" in state.flags.fastmath.flags
        state.library.enable_object_caching()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if collecting:
                gc.enable()


def _compiler(*, vectorise: bool, **options: bool) -> Callable[[Any], Any]:
    # NaN marks gaps and failed factorisations, so the flags that assume it away stay off.
    flags = ["contract", "arcp", *["reassoc"] * vectorise]

    def decorate(function: Any) -> Any:
        compiled = njit(
            function,
            pipeline_class=Pipeline,
            error_model="numpy",
            fastmath=set(flags),
            no_cfunc_wrapper=True,
            **options,
        )
        compiled.flavour, compiled._cache = (flags, options), _DiskCache(compiled)
        return compiled

    return decorate


# Only a kernel can be called from Python. The rest have no wrappers, which shortens the first run.
kernel = _compiler(vectorise=True, nogil=True)
# Where the long loops are written in `lanes`, the vectoriser would only add to the first run.
lane_kernel = _compiler(vectorise=False, nogil=True)
routine = _compiler(vectorise=False, _nrt=True, no_cpython_wrapper=True)
# A leaf makes no array, and so counts no references.
leaf = _compiler(vectorise=False, _nrt=False, no_cpython_wrapper=True)
# Sums over rows are worth vectorising. Sums over factors are too short.
row_routine = _compiler(vectorise=True, _nrt=True, no_cpython_wrapper=True)
row_leaf = _compiler(vectorise=True, _nrt=False, no_cpython_wrapper=True)
# A loop vectorises only if the functions of one number that it calls become part of it.
inlined = _compiler(vectorise=False, _nrt=False, no_cpython_wrapper=True, forceinline=True)
