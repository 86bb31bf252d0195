"""MJX, without the lines that it prints when Warp is not installed, and its private names."""

import contextlib
import io
import warnings

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx
    from mujoco.mjx._src import collision_driver, constraint
    from mujoco.mjx._src import math as mjx_math
    from mujoco.mjx._src.collision_driver import _mix_solimp as mix_solimp
    from mujoco.mjx._src.collision_driver import _mix_solref as mix_solref
    from mujoco.mjx._src.constraint import _kbi as spring_and_impedance
    from mujoco.mjx._src.forward import _next_activation as next_activation
    from mujoco.mjx._src.passive import tendon_force
    from mujoco.mjx._src.smooth import tendon_bias, tendon_dot
    from mujoco.mjx._src.support import contact_force_dim

# NumPy 2.6 warns of the type of MJX's indices, which is nothing that a user can mend.
warnings.filterwarnings("ignore", "np.append converted", FutureWarning, r"mujoco\.mjx")

__all__ = [
    "collision_driver",
    "constraint",
    "contact_force_dim",
    "mix_solimp",
    "mix_solref",
    "mjx",
    "mjx_math",
    "next_activation",
    "spring_and_impedance",
    "tendon_bias",
    "tendon_dot",
    "tendon_force",
]
