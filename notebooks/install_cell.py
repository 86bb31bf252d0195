import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

SOURCE = ""  # jaxenv's git URL, as "git+https://..."; empty for a clone or a wheel at hand

# A kernel has these loaded before its first cell, and breaks if pip replaces them under it.
KEPT = {"jax": (0, 10, 2), "jaxlib": (0, 10, 2), "numpy": (2, 0), "matplotlib": (3, 9)}
KEPT |= {"pillow": (10, 1), "psutil": (5, 9)}


def version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "")


def source() -> str:
    here = Path.cwd()
    marks = [*here.glob("*/jaxenv/py.typed"), *(x / "jaxenv/py.typed" for x in (here, here.parent))]
    found = [x.parents[1] for x in marks if x.exists()]
    found += sorted([*here.glob("jaxenv*.whl"), *here.glob("jaxenv*.zip")], reverse=True)
    if not SOURCE and not found:
        raise SystemExit(
            f"Upload jaxenv's wheel or a ZIP of its source to {here}, or clone it there, or set "
            "SOURCE to its git URL. Then run this cell again."
        )
    return SOURCE or found[0].as_uri()


def requirements() -> list[str]:
    def is_recent(name: str) -> bool:
        return tuple(int(x) for x in version(name).split(".") if x.isdigit()) >= KEPT[name]

    pins = [f"{name}=={version(name)}" for name in KEPT if is_recent(name)]
    has_tpu = "TPU_ACCELERATOR_TYPE" in os.environ
    extras = ",tpu" if has_tpu else ",cuda" if shutil.which("nvidia-smi") else ""
    extras = "" if is_recent("jax") else extras  # that JAX already suits the machine's drivers
    also = ["numba"] if version("numba") else []  # which must follow llvmlite
    return [f"jaxenv[export,viewer{extras}] @ {source()}", *pins, *also]


if not version("jaxenv"):
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *requirements()], check=True)
