"""The base class of algorithms."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax

from jaxenv._util.checks import shown
from jaxenv._util.config import Config, annotations
from jaxenv._util.tree import Tree
from jaxenv.algorithms import presets
from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.algorithms.experience import Envs, Rollout
from jaxenv.algorithms.networks import Entries
from jaxenv.algorithms.normalizer import is_statistic
from jaxenv.algorithms.presets import Preset
from jaxenv.algorithms.settings import check_counts, check_floats, check_hidden, check_network
from jaxenv.algorithms.soap import scale_by_soap
from jaxenv.core.env import Env, layers_of
from jaxenv.core.task import entry_names
from jaxenv.parallel import collectives
from jaxenv.parallel.capacity import nbytes

Losses = dict[str, jax.Array]

_LAST_RATE = 0.1  # as a share of the first


class Algorithm(Config):
    """Base class of algorithms. Subclasses are frozen, and their fields are their settings.

    A subclass writes `create_agent` and `update`; the other methods are optional. A setting that is
    left as None comes from the task's preset for the device. Float settings are traced in
    `create_agent`, `init` and `update`. On a mesh each device runs the last two on its own envs.

    Attributes:
        num_envs: envs stepped side by side.
        unroll: steps per env in one update.
        action_repeat: for how many of the task's steps each action is held. Training wraps the env
            in `repeat_action`, and the run's steps are those of that env.
        learning_rate: the first step size.
        decay_steps: the env steps in which that would fall to zero; it stops at a tenth.
        max_grad_norm: the limit on the gradient's norm, for actor and critic each.
        soap: whether the optimiser is SOAP, which whitens each layer's gradient, or else Adam.
        optimizer: an optax transformation in place of those four. Gradients are then clipped only
            if `max_grad_norm` is given too.
        hidden: the hidden layers' widths, for actor and critic each.
        actor: a Flax module in place of the actor's hidden layers. It maps a batch of normalised
            observations, or a dict of them for several entries, to features (batch, n).
        actor_obs: the entry of `obs` to act on, or a tuple of several: by default "pixels" where
            there is one, else "policy".
        symmetry: whether the networks treat left and right alike, by the task's `mirrors`.
    """

    num_envs: int | None = None
    unroll: int | None = None
    action_repeat: int | None = None
    learning_rate: float | None = None
    decay_steps: int | None = None
    max_grad_norm: float | None = None
    soap: bool | None = None
    optimizer: optax.GradientTransformation | None = None
    hidden: tuple[int, ...] | None = None
    actor: nn.Module | None = None
    actor_obs: Entries | None = None
    symmetry: bool | None = None

    # Whose presets in the tasks' families it takes, for the settings that it has.
    preset_name: ClassVar[str] = "ppo"
    # The settings that shape an agent: those that `load_run` needs, and `start_from` hands on.
    network_settings: ClassVar[tuple[str, ...]] = ("hidden", "actor", "actor_obs", "symmetry")
    # Those that only shape a new agent's first weights, and so cannot go with `start_from`.
    initial_settings: ClassVar[tuple[str, ...]] = ("initial_std",)
    # Those that may name another run, which `train` opens and keeps a copy of.
    run_settings: ClassVar[tuple[str, ...]] = ()
    # What `shard_multiple` envs make up, for errors.
    shard_unit: ClassVar[str] = "equal shares"

    def __post_init__(self) -> None:
        if isinstance(self.optimizer, optax.MultiSteps):
            vars(self)["optimizer"] = self.optimizer.gradient_transformation()
        if not isinstance(self.optimizer, optax.GradientTransformation | None):
            raise TypeError(
                "optimizer must be an optax transformation, such as optax.adamw(3e-4), not "
                f"{shown(self.optimizer)}."
            )
        super().__post_init__()
        check_counts(self, "num_envs", "unroll", "action_repeat", "decay_steps")
        check_floats(self, "learning_rate", "max_grad_norm")
        check_network(self, "actor", "actor_obs")
        check_hidden(self.hidden or ())
        if self.optimizer and (self.learning_rate is not None or self.decay_steps or self.soap):
            raise ValueError(
                "optimizer has its own rate: leave out learning_rate, decay_steps and soap."
            )

    def create_agent(self, env: Env, key: jax.Array) -> Agent:
        """A new policy, and any critic."""
        raise NotImplementedError(
            f"{type(self).__name__} must define create_agent(self, env, key)."
        )

    def init(self, env: Env, agent: Agent, key: jax.Array) -> Learner:
        """By default an `opt_state` for "policy" and any "critic", and `Envs` as experience."""
        key, envs_key = jax.random.split(key)
        parts = {"policy": agent.policy, "critic": agent.critic}
        opt_state = {name: self.init_optimizer(x) for name, x in parts.items() if x is not None}
        assert self.num_envs
        envs = Envs.staggered(env, self.num_envs, envs_key, agent.policy)
        return Learner(agent, opt_state, envs, key)

    def update(
        self, env: Env, learner: Learner, step: jax.Array
    ) -> tuple[Learner, Rollout, Losses]:
        """One rollout from `collect` and its learning, after `step` env steps.

        It returns the next learner, the rollout, and values to log, each of which is averaged.
        """
        raise NotImplementedError(
            f"{type(self).__name__} must define update(self, env, learner, step)."
        )

    def value(self, agent: Agent) -> Any:
        """What a run offers as `run.value`; by default the critic."""
        return agent.critic

    def init_optimizer(self, params: Any) -> Any:
        """The optimiser's state for a pytree, such as a policy. Its normalisers are left out."""
        return self._optimizer(0.0).init(_trainable(params))

    def apply_gradients(
        self,
        params: Tree,
        grads: Tree,
        opt_state: Any,
        step: jax.Array,
        loss: Any = None,
        scale: Any = 1,
    ) -> tuple[Tree, Any]:
        """`params` and `opt_state` after one step along the devices' mean gradient.

        `step` is `update`'s, for the learning rate. `loss` is for optimisers that read it.
        `scale` multiplies the step.
        """
        grads, loss = collectives.mean((_trainable(grads), loss))
        updates, opt_state = self._optimizer(step).update(
            grads, opt_state, _trainable(params), **({} if loss is None else {"value": loss})
        )
        params = jax.tree.map(
            lambda old, change: (
                old if is_statistic(old) else optax.apply_updates(old, scale * change)
            ),
            params,
            updates,
            is_leaf=is_statistic,
        )
        return params, opt_state

    def decay(self, step: Any) -> Any:
        """The share of the first learning rate after `step` env steps; 1 with an `optimizer`."""
        # It does not depend on the run's length, so that a finished run can be extended.
        return jnp.maximum(1 - step / self.decay_steps, _LAST_RATE) if self.decay_steps else 1.0

    def defaults(self, env: Env, given: Mapping[str, Any]) -> Preset:
        """Values for settings that are None, and "total_steps". `given` has those that are not."""
        spec = env.observation_spec
        actor_obs = self.actor_obs or ("pixels" if "pixels" in spec else "policy")
        is_from_pixels = "pixels" in entry_names("actor_obs", actor_obs)
        settings = self.preset(task := presets.name_for(env.task), is_from_pixels)
        settings = {"decay_steps": settings["total_steps"]} | settings
        # Pictures fill an accelerator's memory, so their batches do not grow.
        if presets.is_on_accelerator() and not is_from_pixels:
            settings |= self.accelerator_preset(task, settings, given)
        if self.optimizer:
            settings |= dict.fromkeys(("learning_rate", "decay_steps", "max_grad_norm", "soap"))
        # Holding actions for longer would change what the user's own transforms mean.
        if (layers := layers_of(env)).repeats > 1 or layers.filters:
            settings["action_repeat"] = layers.repeats
        if not self.uses_hidden:
            settings["hidden"] = None
        critic_obs = "critic" if "critic" in spec else actor_obs
        return settings | {"actor_obs": actor_obs, "critic_obs": critic_obs, "symmetry": False}

    def preset(self, task: str, is_from_pixels: bool) -> Preset:
        """The settings on a CPU for a task's name."""
        own = presets.GENERAL | presets.for_task(self.preset_name, task)
        return own | (presets.FROM_PIXELS if is_from_pixels else {})

    def accelerator_preset(self, task: str, small: Preset, given: Mapping[str, Any]) -> Preset:
        """What a GPU or TPU changes in the CPU's settings, `small`."""
        grown = presets.grown(small, given)
        return grown | (presets.wide_networks(task) if presets.is_large(grown, small) else {})

    def check(self, env: Env) -> None:
        """Raises if the settings, with their defaults filled in, do not fit together or `env`."""
        if self.hidden is not None and not self.uses_hidden:
            raise ValueError("Your modules replace all the hidden layers: leave out hidden.")
        if self.action_repeat != (repeats := layers_of(env).repeats):
            raise ValueError(
                f"action_repeat is {self.action_repeat}, but the env holds each action for "
                f"{repeats} steps. Leave out one of the two."
            )

    def resolve(self, env: Env, total_steps: int | None = None) -> tuple[Self, int]:
        """A copy with its defaults filled in, and the run's length."""
        values = {name: getattr(self, name) for name in annotations(type(self))}
        given = {k: x for k, x in (values | {"total_steps": total_steps}).items() if x is not None}
        defaults = self.defaults(env, given)
        unset = {name: defaults.get(name) for name in values if name not in given}
        return self.replace(**unset), total_steps or defaults["total_steps"]

    @property
    def uses_hidden(self) -> bool:
        """Whether any network has the layers of `hidden`."""
        return True

    @property
    def steps_per_update(self) -> int:
        """The env steps of one update, summed over all envs."""
        assert self.num_envs
        assert self.unroll
        return self.num_envs * self.unroll

    @property
    def shard_multiple(self) -> int:
        """Each device's envs must be a multiple of this."""
        return 1

    def experience_axes(self) -> Any:
        """A prefix of `learner.experience`, with the axes that count envs. None is replicated."""
        return 0

    def sample_bytes(self, env: Env) -> dict[str, int]:
        """For each setting that counts samples, the memory that one takes."""
        return {}

    def step_bytes(self, env: Env) -> int:
        """The memory of one step's observations and action."""
        entries = self.actor_obs, getattr(self, "critic_obs", None) or self.actor_obs
        read = {name for names in entries for name in entry_names("entries", names)}
        return nbytes([env.observation_spec[name] for name in read]) + 4 * env.action_size

    def learning_bytes(self, env: Env) -> int:
        """The memory of one step that a network learns from."""
        return self.step_bytes(env) + 4 * sum(self.hidden or ())

    def _optimizer(self, step: Any) -> optax.GradientTransformationExtraArgs:
        limit = self.max_grad_norm
        clip = optax.identity() if limit is None else optax.clip_by_global_norm(limit)
        if self.optimizer:
            return optax.chain(clip, self.optimizer)
        rate = optax.scale_by_learning_rate(self.learning_rate * self.decay(step))
        return optax.chain(
            clip, scale_by_soap() if self.soap else optax.scale_by_adam(eps=1e-5), rate
        )


def _trainable(tree: Any) -> Any:
    """Without the running statistics, which weight decay would shrink."""
    return jax.tree.map(lambda x: None if is_statistic(x) else x, tree, is_leaf=is_statistic)
