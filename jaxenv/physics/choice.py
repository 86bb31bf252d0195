"""The choice of an engine for a scene."""

import functools

from jaxenv._util.checks import check_name
from jaxenv.physics.engine import ALL_ENGINES, ENGINES, Engine, default_platform
from jaxenv.physics.scene import Scene

# The engines in JAX are imported on first use: MJX takes a second to load.


def make_engine(name: str, scene: Scene, substeps: int) -> Engine:
    check_name("engine", name, ("auto", *ALL_ENGINES))
    if name == "auto":
        name = _best_on_a_cpu(scene) if default_platform() == "cpu" else "mjx"
    return _shared_engine(name, scene, substeps)


def usual_engines(scene: Scene) -> list[str]:
    """Those that a task is expected to run on. Where `simd` cannot, `mujoco` stands in."""
    from jaxenv.physics.mjx.support import obstacles

    has_simd = default_platform() == "cpu" and not obstacles(scene.spec, scene.model, "simd")
    return [name for name in ENGINES if has_simd or name != "simd"]


@functools.lru_cache(maxsize=64)
def _best_on_a_cpu(scene: Scene) -> str:
    from jaxenv.physics.mjx.support import against_simd, differences, obstacles

    model = scene.model
    is_unfit = obstacles(scene.spec, model, "simd") or [*differences(model), *against_simd(model)]
    return "mujoco" if is_unfit else "simd"


@functools.lru_cache(maxsize=16)
def _shared_engine(name: str, scene: Scene, substeps: int) -> Engine:
    if name == "simd":
        from jaxenv.physics.simd_engine import SimdEngine

        return SimdEngine(scene, substeps)
    if name == "mjx":
        from jaxenv.physics.mjx.engine import MjxEngine

        return MjxEngine(scene, substeps)
    if name == "warp":
        from jaxenv.physics.warp_engine import WarpEngine

        return WarpEngine(scene, substeps)
    from jaxenv.physics.mujoco.engine import MujocoEngine

    return MujocoEngine(scene, substeps)
