"""Machine code from LLVM's text: for which CPU, and loaded into this process."""

import ctypes
import dataclasses
import functools
from typing import Any

import jax
import llvmlite.binding as llvm

_loaded: dict[str, Any] = {}  # XLA holds their addresses for as long as the process lives


@dataclasses.dataclass(frozen=True)
class Target:
    """A CPU, as LLVM names it."""

    triple: str
    cpu: str
    features: str

    @classmethod
    @functools.cache
    def host(cls) -> "Target":
        features = llvm.get_host_cpu_features().flatten()
        return cls(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx2" in features else 16

    def machine(self) -> llvm.TargetMachine:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        features = self.features + ",-prefer-256-bit" * (self.vector_bytes == 64)
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu, features, opt=1, reloc="pic", codemodel="small", jit=True
        )

    def compile(self, text: str) -> bytes:
        """An object file."""
        return self.machine().emit_object(llvm.parse_assembly(text, llvm.create_context()))


def register(name: str, code: bytes) -> None:
    """Loads an object file, and makes its `handler` known to XLA."""
    library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    _loaded[name] = library.export_symbol("handler").link(_linker(), name)
    handler = ctypes.CFUNCTYPE(None)(_loaded[name]["handler"])
    jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")


@functools.cache
def _linker() -> Any:
    # JITLink keeps an object's code and data near each other, as its short addresses need.
    return llvm.create_lljit_compiler(Target.host().machine(), use_jit_link=True)
