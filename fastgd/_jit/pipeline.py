"""A short way through Numba's compiler, for kernels that allocate nothing and give each variable one type.

Numba's own pipeline takes each function through two dozen passes, and then optimises it and emits its machine code, in
a library of its own and again in each caller's. This one keeps only type inference and lowering. A kernel and all that
it calls go into one LLVM module, which is optimised once.
"""

import functools
from typing import Any

import llvmlite.binding as llvm
from numba.core import codegen, compiler, compiler_machinery, config, typed_passes

from fastgd._jit import target
from fastgd._jit.inference import infer
from fastgd._jit.lowering import Lower


class _Codegen(codegen.JITCPUCodegen):
    def _get_host_cpu_features(self) -> str:
        return target.FLAGS


@functools.cache
def _codegen() -> Any:
    return _Codegen("fastgd")


class _Library(codegen.JITCodeLibrary):
    """Numba's also optimises each function as it arrives, and the whole twice, in order to cancel reference counts."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        tuning = llvm.create_pipeline_tuning_options(int(config.OPT))
        tuning.loop_vectorization, tuning.slp_vectorization = bool(config.LOOP_VECTORIZE), bool(config.SLP_VECTORIZE)
        builder = llvm.create_pass_builder(self._codegen._tm, tuning)
        builder.getModulePassManager().run(self._final_module, builder)


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=False)
class _Translate(typed_passes.NativeLowering):
    _name, lowering_class = "fastgd_translate", Lower

    def run_pass(self, state: Any) -> bool:
        found = infer(state.func_id, state.args, state.return_type)
        state.func_ir, _, state.typemap, state.return_type, state.calltypes = found
        super().run_pass(state)
        return False  # so that the IR is not analysed afresh


class _Full(compiler.Compiler):
    """Numba's own, but for fastgd's `target`."""

    library_class = codegen.JITCodeLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library_class(_codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _Short(_Full):
    library_class = _Library

    def define_pipelines(self) -> list[Any]:
        passes = compiler_machinery.PassManager("fastgd")
        passes.add_pass(_Translate)
        passes.add_pass(typed_passes.NoPythonBackend)
        passes.finalize()
        return [passes]


def pipeline_for(options: dict[str, Any]) -> Any:
    """Code that counts references, as any with `prange` must, takes the full one."""
    return _Full if options.get("_nrt", True) else _Short
