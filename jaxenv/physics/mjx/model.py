"""The ways in which the model of `mjx` and `simd` differs from the scene's."""

import copy

import mujoco

from jaxenv._util.checks import check_names
from jaxenv.physics.names import numeric, part_names

_PLANE_BIT = 1 << 30
# These only fill fields of `MjData` that no reading shows.
_DIAGNOSTICS = mujoco.mjtEnableBit.mjENBL_ENERGY.value | mujoco.mjtEnableBit.mjENBL_FWDINV.value


def solver_model(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy of `model` with the solver settings and the collision pairs that they use."""
    model = copy.copy(model)
    model.opt.jacobian = mujoco.mjtJacobian.mjJAC_DENSE  # on every device, and at any size
    model.opt.enableflags &= ~_DIAGNOSTICS
    for option in ("iterations", "ls_iterations"):
        if (count := numeric(model, f"mjx_{option}")) is not None:
            setattr(model.opt, option, count)

    geoms, names = part_names(model, "geom"), _text(model, "mjx_planes_only").split()
    check_names("geom in mjx_planes_only", names, geoms)
    if ids := [geoms[name] for name in names]:
        model.geom_contype[ids], model.geom_conaffinity[ids] = 0, _PLANE_BIT
        model.geom_contype[model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE.value] |= _PLANE_BIT
    return model


def _text(model: mujoco.MjModel, name: str) -> str:
    index = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_TEXT, name)
    return "" if index < 0 else model.text_data[model.text_adr[index] :].split(b"\0")[0].decode()
