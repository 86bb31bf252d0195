"""MJX, without the lines that it prints when Warp is not installed, and its private names."""

import contextlib
import io
import types
from typing import Any
from unittest import mock

import jax.numpy as jnp

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_convex, collision_driver, constraint
    from mujoco.mjx._src import math as mjx_math
    from mujoco.mjx._src.collision_driver import _COLLISION_FUNC as MJX_COLLIDERS
    from mujoco.mjx._src.collision_driver import _mix_solimp as mix_solimp
    from mujoco.mjx._src.collision_driver import _mix_solref as mix_solref
    from mujoco.mjx._src.collision_types import FunctionKey
    from mujoco.mjx._src.constraint import _kbi as spring_and_impedance
    from mujoco.mjx._src.derivative import deriv_smooth_vel
    from mujoco.mjx._src.forward import _next_activation as next_activation
    from mujoco.mjx._src.ray import ray_geom
    from mujoco.mjx._src.sensor import _sensor_contact as sensor_contact
    from mujoco.mjx._src.smooth import tendon_bias
    from mujoco.mjx._src.support import contact_force_dim

__all__ = [
    "MJX_COLLIDERS",
    "FunctionKey",
    "collision_driver",
    "constraint",
    "contact_force_dim",
    "deriv_smooth_vel",
    "exact_hulls",
    "mix_solimp",
    "mix_solref",
    "mjx",
    "mjx_math",
    "next_activation",
    "ray_geom",
    "sensor_contact",
    "spring_and_impedance",
    "tendon_bias",
]


def exact_hulls() -> contextlib.AbstractContextManager[Any]:
    """A context for tracing. MJX's convex meshes ask for TF32, which errs by 1 mm at 1 m."""
    changes = {"dot": lambda a, b, **_: jnp.dot(a, b, precision="highest")}
    return mock.patch.object(collision_convex, "jp", types.SimpleNamespace(**vars(jnp) | changes))
