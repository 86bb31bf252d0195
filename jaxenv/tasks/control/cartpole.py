"""A pole on a cart that slides along a rail."""

import jax
import jax.numpy as jnp
import mujoco

from jaxenv.core.task import Values
from jaxenv.core.view import Start, View
from jaxenv.physics import build
from jaxenv.tasks.control import parts
from jaxenv.tasks.control.base import SuiteTask, small_control
from jaxenv.tasks.tolerance import tolerance


class _CartAndPole(SuiteTask):
    def scene(self) -> mujoco.MjSpec:
        spec = build.new_scene("cartpole", timestep=0.01, disable="contact", pos=(0, 0, -0.05))
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_RK4
        world = spec.worldbody
        build.add_camera(world, "front", eye=(0, -4.2, 1.5), target=(0, 0, 1))
        for y in (-0.07, 0.07):
            parts.add_rod(world, (-2, y, 1), (2, y, 1), 0.02, rgba=build.CHARCOAL)

        cart = world.add_body(name="cart", pos=(0, 0, 1))
        slider = cart.add_joint(name="slider", type=build.SLIDE, axis=build.X, damping=5e-4)
        slider.range, slider.solref_limit = (-1.8, 1.8), (0.08, 1)
        cart.add_geom(type=build.BOX, size=(0.2, 0.15, 0.1), mass=1, rgba=build.TEAL)
        pole = cart.add_body(name="pole")
        pole.add_joint(name="hinge", axis=build.Y, damping=2e-6)
        parts.add_rod(pole, parts.ORIGIN, build.Z, 0.045, mass=0.1, rgba=build.ORANGE)
        build.add_motor(spec, "slider", gear=10)
        return spec

    def observe(self, now: View, key: jax.Array) -> jax.Array:
        angle = now.joint_pos("hinge")
        position = (now.joint_pos("slider"), jnp.cos(angle), jnp.sin(angle))
        return jnp.hstack([*position, now.physics.qvel])


class Cartpole(_CartAndPole):
    """Keep the pole upright over the middle of the rail.

    Attributes:
        swing_up: whether the pole starts hanging down, not nearly upright.
        sparse: whether a step earns 1 for a cart within 0.25 m and a pole within 5.7 degrees, and
            nothing otherwise. The dense reward also asks for little force and a slow pole.
    """

    swing_up: bool = False
    sparse: bool = False

    def begin(self, key: jax.Array, persistent: None) -> Start:
        noise = jax.random.normal(key, (4,))
        if self.swing_up:
            cart, angle = 0.01 * noise[0], jnp.pi + 0.01 * noise[1]
        else:
            uniform = jax.lax.erf(noise[:2] / 2**0.5)  # in (-1, 1)
            cart, angle = 0.1 * uniform[0], 0.034 * uniform[1]
        return Start(qpos={"slider": cart, "hinge": angle}, qvel=0.01 * noise[2:])

    def metrics(self, before: View, now: View) -> Values:
        offset, cosine = now.joint_pos("slider"), jnp.cos(now.joint_pos("hinge"))
        if self.sparse:
            return {"upright": cosine >= 0.995, "centred": jnp.abs(offset) <= 0.25}
        return {
            "upright": (1 + cosine) / 2,
            "centred": (1 + tolerance(offset, margin=2)) / 2,
            "small_control": small_control(now.action),
            "small_velocity": (1 + tolerance(now.joint_vel("hinge"), margin=5)) / 2,
        }

    def reward_terms(self, before: View, now: View) -> Values:
        return {"balance": jnp.prod(jnp.array(list(self.metrics(before, now).values())))}


class ClassicCartpole(_CartAndPole):
    """Earn 1 a step until the pole falls.

    Attributes:
        fall_angle: the tilt at which the pole has fallen, in rad.
    """

    episode_length: int = 500
    substeps: int = 2
    fall_angle: float = 0.21

    def begin(self, key: jax.Array, persistent: None) -> Start:
        qpos, qvel = jax.random.uniform(key, (2, 2), minval=-0.05, maxval=0.05)
        return Start(qpos=qpos, qvel=qvel)

    def terminated(self, now: View) -> jax.Array:
        """When the pole tilts by `fall_angle`."""
        return jnp.abs(now.joint_pos("hinge")) > self.fall_angle

    def reward_terms(self, before: View, now: View) -> Values:
        return {"alive": 1.0}
