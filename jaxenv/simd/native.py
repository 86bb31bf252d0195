"""Machine code from LLVM's text: for which CPU, kept on disk, and loaded into this process."""

import contextlib
import ctypes
import dataclasses
import functools
import hashlib
import os
import tempfile
from pathlib import Path
from typing import Any

import jax
import llvmlite.binding as llvm

_MOST_CACHED_BYTES = 2**28
_DIGEST_BYTES = hashlib.sha256().digest_size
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


def register(text: str, target: Target) -> str:
    """Makes a module's `handler` known to XLA, under a name that follows from its content."""
    content = f"{target} {llvm.llvm_version_info} {text}"
    name = f"simd_{hashlib.sha256(content.encode()).hexdigest()[:32]}"
    if name not in _loaded:
        code = _cached(name) or _keep(name, target.compile(text))
        # LLVM's own memory manager can put code and data too far apart for each other.
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target.machine(), use_lmm=True)
        engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        engine.finalize_object()
        handler = ctypes.CFUNCTYPE(None)(engine.get_function_address("handler"))
        if _loaded.setdefault(name, engine) is engine:
            jax.ffi.register_ffi_target(name, jax.ffi.pycapsule(handler), platform="cpu")
    return name


def _folder() -> Path | None:
    config: Any = jax.config
    place = config.jax_enable_compilation_cache and config.jax_compilation_cache_dir
    return Path(place, "simd") if place and "://" not in str(place) else None


def _digest(name: str, code: bytes) -> bytes:
    return hashlib.sha256(name.encode() + code).digest()


def _cached(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        if folder := _folder():
            entry = (folder / name).read_bytes()
            if entry[:_DIGEST_BYTES] == _digest(name, entry[_DIGEST_BYTES:]):
                with contextlib.suppress(OSError):
                    (folder / name).touch()
                return entry[_DIGEST_BYTES:]
    return None


def _keep(name: str, code: bytes) -> bytes:
    """Writes an entry, and removes those that have gone unused longest."""
    with contextlib.suppress(OSError):
        if folder := _folder():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(dir=folder)
            with os.fdopen(handle, "wb") as file:
                file.write(_digest(name, code) + code)
            Path(temporary).replace(folder / name)
            total = 0
            for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
                total += path.stat().st_size
                if total > _MOST_CACHED_BYTES:
                    path.unlink()
    return code
