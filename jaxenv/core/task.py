"""A task is a scene and a few hooks. Only the core resets and steps."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict
from jax.typing import ArrayLike

from jaxenv._util.checks import shown
from jaxenv._util.config import Config, annotations, check_count, coerce_float
from jaxenv._util.tree import Struct
from jaxenv.core.marker import Marker
from jaxenv.core.mirror import Mirror
from jaxenv.core.view import Start, View
from jaxenv.physics import Reading
from jaxenv.physics.scene import JointValues

Values = Mapping[str, ArrayLike]


@dataclasses.dataclass(frozen=True)
class Term:
    """A reward term to add to a task: `make(name, extra_terms={"slip": Term(slip, -0.1)})`.

    Attributes:
        function: `function(before, now)` returns the raw term, a scalar.
        weight: the term's weight. Once added it lives in `task.weights`, and is None here.
        readings: the readings that `function` needs beyond the task's own, by name.
    """

    function: Callable[[View, View], ArrayLike]
    weight: ArrayLike | None = 1.0
    readings: Mapping[str, Reading] = FrozenDict()

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"A Term needs a function(before, now), not {shown(self.function)}.")
        vars(self)["readings"] = FrozenDict(dict(self.readings))


@dataclasses.dataclass(frozen=True)
class Observation:
    """Values to append to a task's observation: `make(name, extra_observations={"feet": ...})`.

    Attributes:
        function: `function(now)` returns an array, which is flattened to floats.
        readings: the readings that `function` needs beyond the task's own, by name.
        entries: the entries of `obs` that get it; by default "policy", and "critic" if the task
            has one. A new name makes a new entry.
        mirror: how it changes when left and right swap, for an algorithm's `symmetry`.
    """

    function: Callable[[View], ArrayLike]
    readings: Mapping[str, Reading] = FrozenDict()
    entries: str | Sequence[str] | None = None
    mirror: Mirror | None = None

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"An Observation needs a function(now), not {shown(self.function)}.")
        if not isinstance(self.mirror, Mirror | None):
            raise TypeError(f"mirror must be a jaxenv.Mirror, not {shown(self.mirror)}.")
        entries = None if self.entries is None else entry_names("entries", self.entries)
        vars(self).update(readings=FrozenDict(dict(self.readings)), entries=entries)


def entry_names(label: str, entries: Any) -> tuple[str, ...]:
    """One entry of `obs` or several, as a tuple."""
    names = tuple(entries) if isinstance(entries, list | tuple) else (entries,)
    if not names or not all(isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise ValueError(
            f"{label} must name an entry of obs, or several different ones, not {shown(entries)}."
        )
    return names


class Interface(Struct):
    """How a policy is wired to its robot. What is left as None is null in the manifest.

    Attributes:
        observation: the parts of `obs["policy"]` by name, in order. Only their sizes count.
        action_offset, action_scale: (nu,) `ctrl = action_offset + action_scale * action`. An
            offset that varies is given as the name of the observation's part that holds it.
        constants: other numbers that the robot's program needs, by name.
        other_observations: the parts of other entries of `obs`, such as "critic", by entry.
    """

    observation: Values | None = None
    action_offset: ArrayLike | str | None = None
    action_scale: ArrayLike | None = None
    constants: Mapping[str, Any] = FrozenDict()
    other_observations: Mapping[str, Values] = FrozenDict()


class Task(Config):
    """Base class of tasks. Subclasses are frozen, and their fields are their configuration.

    A subclass writes `scene`, `begin`, `observe` and `reward_terms`; the other hooks are
    optional. All but `scene`, `readings`, `interface` and `mirrors` are traced, for one env. A step
    calls `control`, `applied_forces`, `mocap_poses` and `disturb`, runs the physics, then calls
    `advance`, `terminated`, `reward_terms`, `metrics` and `observe`.

    Attributes:
        name: the registered name, which selects training presets and labels files.
        episode_length: the time limit, in control steps.
        substeps: physics steps per control step.
        weights: the reward terms' weights; a term left out has its class's, or else 1.
        extra_terms: reward terms beyond those of `reward_terms`.
        extra_observations: observations beyond those of `observe`, appended by their names' order.
        warp_contacts: the room for contacts on the `warp` engine, per env; by default 64.
    """

    name: str = ""
    episode_length: int = 1000
    substeps: int = 1
    weights: Mapping[str, float] = FrozenDict()
    extra_terms: Mapping[str, Term] = FrozenDict()
    extra_observations: Mapping[str, Observation] = FrozenDict()
    warp_contacts: int | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        taken = {*dir(Task), "engine"} - {*annotations(Task), "action_size"}
        for name in taken & set(inspect.get_annotations(cls)):
            hint = " Set substeps and the scene's timestep instead." if name == "dt" else ""
            raise TypeError(
                f"{cls.__name__} cannot have a field {name!r}: jaxenv uses that name.{hint}"
            )
        if "weights" in (own := inspect.get_annotations(cls)):  # a plain `dict` would be static
            cls.__annotations__ = own | {"weights": annotations(Task)["weights"]}
        super().__init_subclass__(**options)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("episode_length", self.episode_length)
        check_count("substeps", self.substeps)
        if self.warp_contacts is not None:
            check_count("warp_contacts", self.warp_contacts)
        for name, observation in self.extra_observations.items():
            if not isinstance(observation, Observation):
                raise TypeError(
                    f"extra_observations[{name!r}] must be a jaxenv.Observation(function)."
                )
        # The terms are static, so their weights move to where they can be traced.
        weights, terms = dict(self.weights), dict(self.extra_terms)
        for name, term in terms.items():
            if not isinstance(term, Term):
                raise TypeError(f"extra_terms[{name!r}] must be a jaxenv.Term(function, weight).")
            if term.weight is not None:
                weights.setdefault(name, coerce_float(f"The weight of {name!r}", term.weight))
                terms[name] = dataclasses.replace(term, weight=None)
            elif name not in weights:
                raise ValueError(f"extra_terms[{name!r}] has no weight: give it one in weights=.")
        for name, weight in weights.items():
            if isinstance(weight, float) and math.isinf(weight):
                raise ValueError(f"The weight of {name!r} must be finite.")
        vars(self).update(weights=FrozenDict(weights), extra_terms=FrozenDict(terms))

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. `weights` and `extra_*` merge into the task's own."""
        if isinstance(extras := changes.get("extra_observations"), Mapping):
            changes["extra_observations"] = {**self.extra_observations, **extras}
        weights, terms = changes.pop("weights", {}), changes.get("extra_terms", {})
        if not isinstance(weights, Mapping) or not isinstance(terms, Mapping):
            raise TypeError("weights and extra_terms must be mappings, by the terms' names.")
        if "extra_terms" in changes:
            changes["extra_terms"] = {**self.extra_terms, **terms}
        reweighed = {name for name in terms if getattr(terms[name], "weight", None) is not None}
        kept = {name: weight for name, weight in self.weights.items() if name not in reweighed}
        return super().replace(weights={**kept, **weights}, **changes)

    @property
    def model(self) -> mujoco.MjModel:
        """The compiled nominal model, for hooks to look up ranges and masses. Do not edit it."""
        if self._attachment is None:
            raise RuntimeError("The task has no model until jaxenv.make has built its scene.")
        return self._attachment.model

    @property
    def dt(self) -> float:
        """The control period, in seconds."""
        return self.model.opt.timestep * self.substeps

    @property
    def action_size(self) -> int:
        """One value per control. Override it together with `control`."""
        return self.model.nu

    def scene(self) -> mujoco.MjSpec:
        """The model, built on the host. The fields that this hook reads become static."""
        raise self._missing("scene(self)")

    def readings(self) -> Mapping[str, Reading]:
        """What the hooks read as `now[name]`, besides the scene's own named sensors."""
        return {}

    def first_persistent(self, key: jax.Array) -> Any:
        """The data that outlives episodes, as `env.reset` creates it."""
        return None

    def next_persistent(self, now: View) -> Any:
        """That data after an episode which ended at `now`."""
        return now.persistent

    def randomize(self, key: jax.Array, persistent: Any) -> Values:
        """A new episode's values for whole `MjModel` fields, such as "body_mass" (nbody,)."""
        return {}

    def begin(self, key: jax.Array, persistent: Any) -> Start:
        """A new episode's pose and buffers. It never sees the last episode."""
        raise self._missing("begin(self, key, persistent)")

    def control(self, before: View, action: jax.Array) -> jax.Array:
        """MuJoCo's ctrl (nu,). By default [-1, 1] maps linearly onto each control range."""
        middle, reach = self._control_ranges()
        return middle + action * reach

    def applied_forces(self, before: View, action: jax.Array) -> Values | None:
        """By body, a force (3,) in N, or that and a torque in N m (6,), to hold for this step.

        They are in the world's axes, and act at the body's centre of mass.
        """
        return None

    def mocap_poses(self, before: View, action: jax.Array) -> Values | None:
        """By mocap body, where it is from this step on, as in `Start.mocap`."""
        return None

    def disturb(self, before: View) -> JointValues | None:
        """A push: what to add to `qvel` before this step's physics, whole or by joint name."""
        return None

    def advance(self, before: View, now: View, key: jax.Array) -> Any:
        """The buffers after this step. `now` has the new physics and the old buffers."""
        return now.buffers

    def terminated(self, now: View) -> ArrayLike:
        """Whether the episode ends here, for any reason but the time limit."""
        return jnp.zeros((), bool)

    def reward_terms(self, before: View, now: View) -> Values:
        """Raw scalar terms by name. The command that the policy saw is in `before.buffers`."""
        raise self._missing("reward_terms(self, before, now)")

    def metrics(self, before: View, now: View) -> Values:
        """Diagnostics by name. A goal task reports "success" for this step."""
        return {}

    def observe(self, now: View, key: jax.Array) -> ArrayLike | Values:
        """The policy's observation, or a mapping with "policy" and others such as "critic"."""
        raise self._missing("observe(self, now, key)")

    def markers(self, buffers: Any) -> Sequence[Marker]:
        """Goals and commands to draw in videos and pixel observations."""
        return ()

    def interface(self, now: View) -> Interface:
        """What an export's manifest tells a robot's own program about observations and actions."""
        middle, reach = self._control_ranges()
        return Interface(action_offset=middle, action_scale=reach)

    def mirrors(self) -> Mapping[str, Mirror]:
        """For `symmetry`: how "action" and each observation part change as left and right swap.

        An entry of `obs` whose parts have no names goes by its own.
        """
        return {}

    def _control_ranges(self) -> tuple[np.ndarray, np.ndarray]:
        limited = self.model.actuator_ctrllimited[:, None]
        low, high = np.where(limited, self.model.actuator_ctrlrange, (-1, 1)).T
        return (high + low) / 2, (high - low) / 2

    def _missing(self, hook: str) -> NotImplementedError:
        return NotImplementedError(f"{type(self).__name__} must define {hook}.")
