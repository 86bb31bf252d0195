import os
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

SOURCE = ""  # jaxenv's git URL, as "git+https://..."; empty for the checkout around this notebook


def version(package: str) -> str:
    return next((found.version for found in metadata.distributions(name=package)), "")


def requirements() -> list[str]:
    checkouts = [x for x in (Path.cwd(), Path.cwd().parent) if (x / "jaxenv" / "py.typed").exists()]
    if not SOURCE and not checkouts:
        raise SystemExit("Set SOURCE to jaxenv's git URL, or open this notebook in a checkout.")
    if tuple(map(int, (version("jax") or "0").split(".")[:3])) >= (0, 10, 2):
        # This JAX already suits the machine's drivers, so pip may not replace it.
        extras, pins = "", [f"{name}=={version(name)}" for name in ("jax", "jaxlib")]
    else:
        has_tpu = "TPU_ACCELERATOR_TYPE" in os.environ
        extras, pins = ",tpu" if has_tpu else ",cuda" if shutil.which("nvidia-smi") else "", []
    return [f"jaxenv[export{extras}] @ {SOURCE or checkouts[0].as_uri()}", *pins]


if not version("jaxenv"):
    subprocess.run([sys.executable, "-m", "pip", "install", "--quiet", *requirements()], check=True)
