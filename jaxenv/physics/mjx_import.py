"""MJX, without the lines that it prints when Warp is not installed, and with two small mends."""

import contextlib
import io
import sys
import types
from typing import Any
from unittest import mock

import jax.numpy as jnp
import numpy as np

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_convex, collision_driver
    from mujoco.mjx._src import math as mjx_math
    from mujoco.mjx._src.derivative import deriv_smooth_vel
    from mujoco.mjx._src.smooth import tendon_bias

__all__ = [
    "APART",
    "collision_convex",
    "collision_driver",
    "deriv_smooth_vel",
    "exact_hulls",
    "mjx",
    "mjx_math",
    "rungekutta4",
    "tendon_bias",
]

APART = 1.0  # the distance that marks a contact's slot as unused


def rungekutta4(model: mjx.Model, data: mjx.Data) -> mjx.Data:
    """MJX's own, with its tableau renewed, since JAX 0.10 ties a NumPy array to one precision."""
    constants = vars(sys.modules[mjx.rungekutta4.__module__])
    constants.update({name: x.copy() for name, x in constants.items() if isinstance(x, np.ndarray)})
    return mjx.rungekutta4(model, data)


def exact_hulls() -> contextlib.AbstractContextManager[Any]:
    """A context for tracing. MJX's convex meshes ask for TF32, which errs by 1 mm at 1 m."""
    changes = {"dot": lambda a, b, **_: jnp.dot(a, b, precision="highest")}
    return mock.patch.object(collision_convex, "jp", types.SimpleNamespace(**vars(jnp) | changes))
