"""The base of tasks on real robots: observations in named parts, and the sim-to-real kit."""

from collections.abc import Mapping
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from jaxenv._util.config import check_range, check_ranges, check_within
from jaxenv._util.tree import Struct
from jaxenv.core.task import Interface, Task, Values
from jaxenv.core.view import View
from jaxenv.robots.source import substeps_in
from jaxenv.sim2real import Delay, randomize, with_noise
from jaxenv.sim2real.randomization import Randomization, check_randomization

Parts = dict[str, jax.Array]


class RobotTask(Task):
    """A task whose policy may see and act as imperfectly as a robot does. Its critic does not.

    The robots' tasks build their observations from the hooks below, and a subclass extends one as
    `super().observation_parts(now) | {"name": values}`.

    Attributes:
        timestep: the physics step, in s.
        randomization: ranges for `jaxenv.sim2real.randomize`, drawn per episode.
        noise: by part of the policy's observation, the half-width of uniform noise.
        action_delay: the range of control steps by which actions are late, drawn per episode.
        playback: turns noise, disturbances and randomisation off, and takes the shortest delays.
    """

    timestep: float = 0.01
    randomization: Randomization = FrozenDict()
    noise: Mapping[str, float] = FrozenDict()
    action_delay: tuple[int, int] = (0, 0)
    playback: bool = False

    class Buffers(Struct):
        last_action: jax.Array  # (action_size,)
        actions: Delay

    def __new__(cls, *unnamed: Any, **options: Any) -> Self:
        task = super().__new__(cls, *unnamed, **options)
        vars(task)["_given"] = set(options)
        return task

    def __post_init__(self) -> None:
        given = vars(self).pop("_given") | self._from_classes(own=False).keys()
        fitted = self._fitted_to(getattr(self, "robot", None))
        weights = fitted.pop("weights", {})
        vars(self).update({name: x for name, x in fitted.items() if name not in given})
        if weights and isinstance(own := self.weights, Mapping):
            vars(self)["weights"] = {**weights, **own} if "weights" in given else {**own, **weights}
        super().__post_init__()
        check_within(self, 0, np.inf, "timestep")
        if "substeps" in fitted.keys() - given:
            vars(self)["substeps"] = substeps_in(
                fitted["timestep"] * fitted["substeps"], self.timestep
            )
        for name, width in self.noise.items():
            check_range(f"The noise of {name!r}", (0, width))
        check_ranges(self, "action_delay")
        check_randomization(self.randomization)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. A robot from a file brings the options that suit it.

        They replace the defaults and what suited the former robot, but no other values.
        """
        former = getattr(self, "robot", None)
        robot, refitted = changes.get("robot", former), {}
        if robot != former and (fitted := self._fitted_to(robot)):
            refitted = self._refitted(self.options_for(former), fitted)
            if isinstance(weights := changes.get("weights", {}), Mapping):
                changes["weights"] = refitted["weights"] | dict(weights)
        changed = super().replace(**refitted | changes)
        if getattr(robot, "source", None) and "timestep" in changes and "substeps" not in changes:
            return changed.replace(
                substeps=substeps_in(self.timestep * self.substeps, changed.timestep)
            )
        return changed

    def options_for(self, robot: Any) -> dict[str, Any]:
        """The defaults that suit a robot from a file, in place of the class's."""
        return {}

    def _fitted_to(self, robot: Any) -> dict[str, Any]:
        return self.options_for(robot) if getattr(robot, "source", None) else {}

    def _refitted(self, former: dict[str, Any], fitted: dict[str, Any]) -> dict[str, Any]:
        layers = vars(self), self._from_classes(own=True), self._from_classes(own=False)
        options = _unchosen(*layers, former, fitted)
        return options | {
            "weights": _unchosen(*(x.get("weights", {}) for x in (*layers, former, fitted)))
        }

    def _from_classes(self, own: bool) -> dict[str, Any]:
        """The defaults that jaxenv's own classes set, or those of a user's subclass."""
        found: dict[str, Any] = {}
        for owner in reversed(type(self).__mro__):
            if owner.__module__.startswith("jaxenv.") == own:
                weights = {**found.get("weights", {}), **vars(owner).get("weights", {})}
                found |= {**vars(owner), **({"weights": weights} if weights else {})}
        return found

    def randomize(self, key: jax.Array, persistent: Any) -> Values:
        drawn = randomize(self.model, key, self.randomization)
        if not self.playback:
            return drawn
        # The same fields, so that a state can move between training and playback.
        return {name: getattr(self.model, name)[..., : x.shape[-1]] for name, x in drawn.items()}

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        actions = now.buffers.actions.after(now.action)
        return now.buffers.replace(last_action=now.action, actions=actions)

    def observe(self, now: View, key: jax.Array) -> Values:
        parts = self.observation_parts(now)
        seen = self.perceived(now, parts)
        noisy = with_noise(key, seen, self.noise)
        return {
            "policy": joined(seen if self.playback else noisy),
            "critic": joined(parts | self.privileged_parts(now)),
        }

    def interface(self, now: View) -> Interface:
        parts = self.observation_parts(now)
        return Interface(parts, other_observations={"critic": parts | self.privileged_parts(now)})

    def observation_parts(self, now: View) -> Parts:
        """The policy's observation as named parts, in order, with their true values."""
        raise NotImplementedError

    def perceived(self, now: View, parts: Parts) -> Parts:
        """Those parts with the errors that are not fresh noise: delays and biases."""
        return parts

    def privileged_parts(self, now: View) -> Parts:
        """The parts that only the critic sees, after the policy's."""
        return {}

    def first_buffers(self, key: jax.Array) -> dict[str, Any]:
        """A new episode's values for the fields of this class's `Buffers`, for `begin` to use."""
        idle = jnp.zeros(self.action_size)
        queue = Delay.filled(key, self.action_delay, idle)
        return {"last_action": idle, "actions": self.shortest_in_playback(queue, self.action_delay)}

    def shortest_in_playback(self, delay: Delay, steps: tuple[int, int]) -> Delay:
        """`delay`, which in playback takes the low end of its range of `steps`."""
        return delay.replace(steps=jnp.int32(steps[0])) if self.playback else delay


def _unchosen(values: Any, usual: Any, chosen: Any, former: Any, fitted: Any) -> dict[str, Any]:
    """What is `fitted` or `usual`, in place of the `values` that are `usual` or `former`."""

    def is_unchosen(name: str) -> bool:
        others = (jax.tree.leaves(x[name]) for x in (usual, former) if name in x)
        return name not in values or jax.tree.leaves(values[name]) in others

    names = filter(is_unchosen, {*former, *fitted} - {*chosen, "weights"})
    return {name: fitted[name] if name in fitted else usual[name] for name in names}


def joined(parts: Mapping[str, jax.Array]) -> jax.Array:
    return jnp.hstack([jnp.ravel(part) for part in parts.values()]).astype(float)


def squared(x: jax.Array) -> jax.Array:
    return jnp.sum(x**2)


def action_rate(before: View, now: View) -> jax.Array:
    return squared(now.action - before.buffers.last_action)


def nearness(distance: jax.Array, *scales: float) -> jax.Array:
    """From 1 at no distance toward 0, with a slope at each of the `scales`."""
    return jnp.mean(1 - jnp.tanh(distance / np.array(scales)))
