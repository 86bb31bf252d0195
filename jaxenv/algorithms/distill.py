"""Teacher-student distillation on the student's own states (DAgger; Ross et al., 2011)."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from jaxenv._util.checks import shown
from jaxenv._util.tree import Struct
from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner
from jaxenv.algorithms.base import Losses
from jaxenv.algorithms.experience import Envs, Rollout, collect
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.algorithms.on_policy import OnPolicy
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.settings import check_floats
from jaxenv.core import hooks, lifecycle
from jaxenv.core.assembly import readings_of
from jaxenv.core.env import Env, layers_of
from jaxenv.core.state import State
from jaxenv.physics import Scene
from jaxenv.rollouts.policy import call, initial_memory, sees_state, with_noise_on
from jaxenv.storage.archive import by_name
from jaxenv.storage.wiring import wiring_of
from jaxenv.transforms.autoreset import autoreset

_OWN = {"total_steps": 1_000_000, "learning_rate": 2e-3, "action_std": 0.15}


@dataclasses.dataclass(frozen=True, eq=False)
class _Given:
    """A teacher that is a bare policy. It compares by identity, as arrays in a setting cannot."""

    policy: Any

    @property
    def __wrapped__(self) -> Any:
        return self.policy


class Distill(OnPolicy):
    """A student learns a teacher's actions, in the states that the student itself reaches.

    It has the settings of `Algorithm` too. One that is left as None comes from the task's preset.

    Attributes:
        teacher: a `Run`, a run folder, the name of a task whose policy ships, or any policy.
        action_std: the standard deviation of the student's actions as it learns.
        epochs, minibatches, recurrent, memory_size: as for `PPO`.
    """

    teacher: Any = None
    action_std: float | None = None

    run_settings: ClassVar = ("teacher",)

    def __post_init__(self) -> None:
        if callable(self.teacher):
            vars(self)["teacher"] = _Given(self.teacher)
        super().__post_init__()
        check_floats(self, "action_std")

    def preset(self, task: str, is_from_pixels: bool) -> Preset:
        ppo = super().preset(task, is_from_pixels)
        own = _OWN | {"total_steps": min(_OWN["total_steps"], ppo["total_steps"])}
        return {name: x for name, x in ppo.items() if name != "decay_steps"} | own

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        """Actions are held as the teacher's were."""
        repeats = [layers_of(x).repeats for x in (env, getattr(self.teacher, "env", env))]
        held = repeats[0] if repeats[0] > 1 else repeats[1]
        return super().defaults(env, given) | {"action_repeat": held}

    def check(self, env: Env) -> None:
        super().check(env)
        if not hasattr(self.teacher, "policy"):
            raise TypeError(
                "Distill needs a teacher: a Run, a run folder, a task whose policy ships, or a "
                f"policy, not {shown(self.teacher)}."
            )
        if hasattr(self.teacher, "env"):
            _check_acts_alike(self.teacher.env, env)

    @property
    def uses_hidden(self) -> bool:
        return self.actor is None or bool(self.recurrent)

    def create_agent(self, env: Env, key: jax.Array) -> Agent:
        memory = {"recurrent": self.recurrent, "memory_size": self.memory_size}
        return Agent(GaussianPolicy.create(self, env, key, std=self.action_std, **memory))

    def init(self: Any, env: Env, agent: Agent, key: jax.Array) -> Learner:
        key, envs_key = jax.random.split(key)
        student = agent.policy  # which may come from another run, with that one's noise
        student = student.replace(log_std=jnp.full_like(student.log_std, jnp.log(self.action_std)))
        envs = Envs.staggered(env, self.num_envs, envs_key, self._lesson(env, student))
        return Learner(Agent(student), {"policy": self.init_optimizer(student)}, envs, key)

    def update(
        self: Any, env: Env, learner: Learner, step: jax.Array
    ) -> tuple[Learner, Rollout, Losses]:
        key, rollout_key, shuffle_key = jax.random.split(learner.key, 3)
        student, start = learner.agent.policy, learner.experience
        lesson = self._lesson(env, student)
        envs, rollout = collect(autoreset(env), lesson, start, rollout_key, self.unroll)

        def learn(carry: Any, batch: Any, memory: Any, done: Any) -> tuple[Any, Losses]:
            student, opt_state = carry
            loss, grads = jax.value_and_grad(self.loss)(student, *batch, memory, done)
            learned, opt_state = self.apply_gradients(student, grads, opt_state, step, loss)
            return (learned.replace(log_std=student.log_std), opt_state), {"imitation_loss": loss}

        steps = rollout.steps
        (student, opt_state), losses = self.scan_minibatches(
            learn,
            (update_normalizers(student, steps.obs), learner.opt_state["policy"]),
            (steps.obs, steps.extras["teacher_action"]),
            start.memory["student"],
            steps.done,
            shuffle_key,
        )
        return Learner(Agent(student), {"policy": opt_state}, envs, key), rollout, losses

    def loss(
        self, student: GaussianPolicy, obs: Any, targets: jax.Array, memory: Any, done: Any
    ) -> jax.Array:
        """The mean squared error of the student's mean action."""
        return jnp.mean((student.mean.unroll(obs, memory, done)[0] - targets) ** 2)

    def _lesson(self, env: Env, student: GaussianPolicy) -> "_Lesson":
        return _Lesson(with_noise_on(student), self.teacher.policy, _view_of(self.teacher, env))


class _Lesson(Struct):
    """Acts as the student, and notes what the teacher would have done."""

    student: GaussianPolicy
    teacher: Any = struct.field(pytree_node=False)
    teacher_view: Callable[[State, jax.Array], Any] = struct.field(pytree_node=False)
    sees_state: ClassVar[bool] = True

    @property
    def initial_memory(self) -> dict[str, Any]:
        return {"student": initial_memory(self.student), "teacher": initial_memory(self.teacher)}

    def __call__(self, state: State, key: jax.Array, memory: Mapping[str, Any]) -> Any:
        keys = jax.random.split(key, 3)
        action, own, _ = call(self.student, state.obs, keys[0], memory["student"])
        seen = self.teacher_view(state, keys[1])
        target, theirs, _ = call(self.teacher, seen, keys[2], memory["teacher"])
        if target.shape != action.shape:
            raise ValueError(f"The teacher's action must be {action.shape}, not {target.shape}.")
        extras = {"teacher_action": jnp.clip(target, -1, 1)}
        return action, {"student": own, "teacher": theirs}, extras


def _view_of(teacher: Any, env: Env) -> Callable[[State, jax.Array], Any]:
    """What the teacher sees of a state of `env`: by its own task's hook, wherever that can run."""
    if sees_state(teacher.policy):
        return lambda state, key: state
    if not hasattr(teacher, "env"):
        return lambda state, key: state.obs
    layers, theirs = layers_of(env), layers_of(teacher.env)
    states = [jax.eval_shape(x.reset, jax.random.key(0)) for x in (env, teacher.env)]
    own_fields, their_fields = (by_name((x.buffers, x.persistent)).keys() for x in states)

    def observe(state: State, key: jax.Array) -> Any:
        state = state.replace(episode_steps=state.episode_steps * layers.repeats)
        return hooks.observe(teacher.env.task, lifecycle.view(layers.engine, state), key)

    if not theirs.filters and their_fields <= own_fields and _has_the_scene_of(env, teacher.env):
        return observe

    def read(obs: Any) -> Any:
        return call(teacher.policy, obs, jax.random.key(0), initial_memory(teacher.policy))

    own, wanted = map(_entries, (env, teacher.env))
    alike = {name: spec for name, spec in states[0].obs.items() if own[name] == wanted.get(name)}
    try:
        jax.eval_shape(read, alike)
    except KeyError as missing:
        raise ValueError(
            f"The teacher reads obs[{missing}] as its own env lays that out, and this env does not "
            "have it. Train the teacher on this scene with no stack or pixels, or give this env "
            "that entry with the same parts, stack and camera."
        ) from None
    return lambda state, key: state.obs


def _has_the_scene_of(env: Env, teacher: Env) -> bool:
    """It may have further sensors."""
    bare = (Scene(x.task.scene(), {}) for x in (env, teacher))
    has_readings = readings_of(teacher.task).items() <= readings_of(env.task).items()
    return has_readings and len(set(bare)) == 1


def _entries(env: Env) -> dict[str, Any]:
    """What must be equal for an entry of two envs to mean the same."""
    layout, layers = env.observation_layout, layers_of(env)
    return {
        name: (spec, layout[name], [x for x in layers.filters_of(name) if x.creates])
        for name, spec in env.observation_spec.items()
    }


def _meaning_of_actions(env: Env) -> dict[str, Any]:
    wiring = wiring_of(env)
    scaling = {f"action {name}": wiring[name] for name in ("offset", "scale")}
    return {"control period": env.dt, "action size": env.action_size} | scaling


def _check_acts_alike(teacher: Env, student: Env) -> None:
    found = _meaning_of_actions(teacher), _meaning_of_actions(student)
    for (name, theirs), own in zip(found[0].items(), found[1].values(), strict=True):
        if theirs is None or own is None or theirs == own:
            continue
        is_numeric = not isinstance(theirs, str) and not isinstance(own, str)
        if not (is_numeric and np.shape(theirs) == np.shape(own) and np.allclose(theirs, own)):
            raise ValueError(
                f"The teacher's {name} is {shown(theirs)}, but this env's is {shown(own)}, so its "
                "actions would mean something else here. Make the two agree."
            )
