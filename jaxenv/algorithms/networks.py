"""The networks of actors and critics."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.checks import check_names
from jaxenv._util.tree import Struct
from jaxenv.algorithms.normalizer import RunningMeanStd
from jaxenv.algorithms.symmetry import Symmetry
from jaxenv.core.env import Env
from jaxenv.core.state import Arrays
from jaxenv.core.task import entry_names

Entries = str | tuple[str, ...]
Cell = Literal["gru", "lstm"]

_LARGEST_INPUT = 10.0  # in standard deviations
_CONVOLUTIONS = ((4, 16), (2, 32), (2, 32))  # each layer's patch side and channels


class Network(nn.Module):
    """An encoder, then any recurrent cell and action, then an MLP and a linear output layer.

    Attributes:
        hidden: the MLP's widths.
        outputs: the output layer's width.
        output_gain: the scale of that layer's first weights.
        layer_norm: whether the MLP normalises each layer.
        encoder: a module from a batch of observations to features (batch, n). By default vectors
            pass as they are and images go through a small CNN, and all are concatenated.
        recurrent: "gru" or "lstm". The MLP gets the cell's output beside the features.
        memory_size: the cell's width.
    """

    hidden: tuple[int, ...]
    outputs: int
    output_gain: float = 1.0
    layer_norm: bool = False
    encoder: nn.Module | None = None
    recurrent: Cell | None = None
    memory_size: int | None = None

    @nn.compact
    def __call__(
        self, obs: Any, action: jax.Array | None, memory: jax.Array | None, done: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        """Takes one batch axis. With `done` (steps, envs), that holds those two, flattened."""
        x = self._encoded(obs)
        if self.recurrent:
            assert memory is not None
            memory = self._remembered(x, memory, done)
            x = jnp.hstack([x, memory[:, -self._width :]])
        x = x if action is None else jnp.hstack([x, action])
        for width in self.hidden:
            x = _dense(width, 2.0)(x)
            x = nn.silu(nn.LayerNorm(param_dtype=x.dtype)(x) if self.layer_norm else x)
        return _dense(self.outputs, self.output_gain**2)(x), memory

    @property
    def _width(self) -> int:
        return self.memory_size or 0

    def _encoded(self, obs: Any) -> jax.Array:
        inputs = list(obs.values()) if isinstance(obs, Mapping) else [obs]
        if self.encoder is None:
            return jnp.hstack([x if x.ndim == 2 else _convolved(x) for x in inputs])
        features = self.encoder(obs)
        if getattr(features, "ndim", 0) != 2 or len(features) != len(inputs[0]):
            raise TypeError(
                f"{type(self.encoder).__name__} must map a batch of observations to one array of "
                f"features (batch, n), not to {jax.tree.map(jnp.shape, features)}."
            )
        return features

    def _remembered(self, x: jax.Array, memory: jax.Array, done: jax.Array | None) -> jax.Array:
        """The memory after each row of `x`. An LSTM's is its cell state and then its output."""
        kind: Any = nn.GRUCell if self.recurrent == "gru" else nn.OptimizedLSTMCell
        cell = kind(self._width, param_dtype=jnp.result_type(float), name="cell")

        def step(cell: Any, memory: jax.Array, x: jax.Array) -> jax.Array:
            if self.recurrent == "gru":
                return cell(memory, x)[0]
            return jnp.hstack(cell(tuple(jnp.split(memory, 2, axis=1)), x)[0])

        def step_and_clear(cell: Any, memory: jax.Array, row: Any) -> tuple[jax.Array, jax.Array]:
            memory = step(cell, memory, row[0])
            return jnp.where(row[1][:, None], 0, memory), memory

        if done is None:
            return step(cell, memory, x)
        scan = nn.scan(step_and_clear, variable_broadcast="params", split_rngs={"params": False})
        return scan(cell, memory, (x.reshape(*done.shape, -1), done))[1].reshape(len(x), -1)


def _convolved(image: jax.Array) -> jax.Array:
    for side, channels in _CONVOLUTIONS:
        image = nn.silu(_dense(channels, 2.0)(_patches(image, side)))
    return image.reshape(len(image), -1)


def _dense(width: int, variance: float) -> nn.Dense:
    initializer = nn.initializers.variance_scaling(variance, "fan_in", "uniform")
    return nn.Dense(width, kernel_init=initializer, param_dtype=jnp.result_type(float))


def _patches(image: jax.Array, side: int) -> jax.Array:
    """Squares of pixels as single ones, on which a dense layer is a strided convolution."""
    # XLA's own convolutions make an update five times slower on a CPU.
    *batch, height, width, channels = image.shape
    padding = [(0, 0)] * len(batch) + [(0, -height % side), (0, -width % side), (0, 0)]
    grid = -(-height // side), -(-width // side)
    image = jnp.pad(image, padding).reshape(*batch, grid[0], side, grid[1], side * channels)
    return image.swapaxes(-3, -2).reshape(*batch, *grid, -1)


class NormalizedNetwork(Struct):
    """A `Network` with its weights, on entries of `obs` that running statistics standardise.

    Its methods take any leading axes.
    """

    params: Any
    inputs: Any  # the entry's RunningMeanStd, or one for each by name
    network: Network = struct.field(pytree_node=False)
    entries: Entries = struct.field(pytree_node=False)
    symmetry: Symmetry | None = struct.field(pytree_node=False, default=None)

    @classmethod
    def create(
        cls,
        network: Network,
        entries: Entries,
        env: Env,
        key: jax.Array,
        *,
        takes_action: bool = False,
        symmetry: Symmetry | None = None,
    ) -> Self:
        """New weights, for one entry of `obs` by name or for a tuple of several."""
        names, spec = entry_names("entries", entries), env.observation_spec
        check_names("observation", names, spec)
        inputs = {name: _first_statistics(name, spec[name], network) for name in names}
        made = cls(
            None, inputs if isinstance(entries, tuple) else inputs[entries], network, entries
        )
        obs = made._normalized({name: jnp.zeros(spec[name].shape) for name in names})[0]
        memory = None if made.initial_memory is None else made.initial_memory[None]
        arguments = obs, jnp.zeros((1, env.action_size)) if takes_action else None, memory, None
        variables = network.init(key, *arguments)
        name = type(network.encoder).__name__
        if others := sorted(set(variables) - {"params"}):
            raise ValueError(
                f"{name} keeps {others[0]} beside its parameters, which training cannot update. "
                "Use LayerNorm in place of BatchNorm, and recurrent= for memory."
            )
        try:
            jax.eval_shape(lambda: network.apply(variables, *arguments))
        except flax.errors.InvalidRngError:
            raise ValueError(
                f"{name} draws random numbers, as dropout does, so the same observation would give "
                "other features when it is learned from. Turn that off."
            ) from None
        # An optimiser needs one precision, whichever the user's module asks for.
        params = jax.tree.map(lambda x: x.astype(float), variables["params"])
        return made.replace(params=params, symmetry=symmetry)

    @property
    def initial_memory(self) -> jax.Array | None:
        """(n,) for one env at an episode's start; None unless it is recurrent."""
        if not (cell := self.network.recurrent):
            return None
        copies = (2 if cell == "lstm" else 1) * (2 if self.symmetry else 1)
        return jnp.zeros(copies * (self.network.memory_size or 0))

    def __call__(self, obs: Arrays, action: jax.Array | None = None) -> jax.Array:
        """The outputs (..., outputs) of a network that is not recurrent."""
        return self.unroll(obs, None, action=action)[0]

    def unroll(
        self,
        obs: Arrays,
        memory: jax.Array | None,
        done: jax.Array | None = None,
        action: jax.Array | None = None,
    ) -> tuple[jax.Array, Any]:
        """The outputs, and the memory after each observation; None for memory that there is not.

        Without `done` it takes one step. With `done` (steps, envs) it runs along `obs` from
        `memory` (envs, n), which it clears after each episode's last step.
        """
        if (memory is None) == bool(self.network.recurrent):
            raise TypeError(
                "This network is recurrent: call policy(obs, key, memory) or value(obs, memory), "
                "beginning each episode with its initial_memory."
                if memory is None
                else "This network is not recurrent: leave out memory."
            )
        if not (symmetry := self.symmetry):
            return self._apply(obs, memory, done, action)
        # The mean over both mirror images, each with its own memory, is exactly symmetric.
        halves = (None, None) if memory is None else jnp.split(memory, 2, axis=-1)
        mirrored = None if action is None else symmetry.action(action)
        own, own_memory = self._apply(obs, halves[0], done, action)
        twin, twin_memory = self._apply(symmetry.observation(obs), halves[1], done, mirrored)
        if memory is not None:
            memory = jnp.concatenate([own_memory, twin_memory], axis=-1)
        return (own + symmetry.output(twin)) / 2, memory

    def affine(self, scale: jax.Array, shift: jax.Array) -> Self:
        """With `scale * outputs + shift` as its outputs."""
        name = max((x for x in self.params if x.startswith("Dense_")), key=lambda x: (len(x), x))
        last = jax.tree.map(lambda x: scale * x, self.params[name])
        return self.replace(params=self.params | {name: last | {"bias": last["bias"] + shift}})

    def with_statistics_of(self, obs: Arrays, where: Any = True) -> Self:
        inputs = {k: x.update(obs[k], where=where) for k, x in self._statistics.items()}
        return self.replace(inputs=inputs[self.entries] if self._is_single else inputs)

    @property
    def _is_single(self) -> bool:
        return isinstance(self.entries, str)

    @property
    def _statistics(self) -> dict[Any, RunningMeanStd]:
        if self._is_single:
            return {self.entries: self.inputs}
        return {name: self.inputs[name] for name in self.entries}

    def _normalized(self, obs: Mapping[str, jax.Array]) -> tuple[Any, tuple[int, ...]]:
        """With one batch axis, and the leading axes that were merged into it."""
        inputs = {}
        for name, statistics in self._statistics.items():
            x = jnp.clip(statistics.standardize(obs[name]), -_LARGEST_INPUT, _LARGEST_INPUT)
            batch = x.shape[: x.ndim - statistics.mean.ndim]
            inputs[name] = x.reshape(-1, *statistics.mean.shape)
        return inputs[self.entries] if self._is_single else inputs, batch

    def _apply(self, obs: Any, memory: Any, done: Any, action: Any) -> tuple[jax.Array, Any]:
        inputs, batch = self._normalized(obs)
        action, memory = jax.tree.map(lambda x: x.reshape(-1, x.shape[-1]), (action, memory))
        result = self.network.apply({"params": self.params}, inputs, action, memory, done)
        return jax.tree.map(lambda x: x.reshape(*batch, x.shape[-1]), result)


def _first_statistics(name: str, spec: jax.ShapeDtypeStruct, network: Network) -> RunningMeanStd:
    if spec.ndim not in (1, 3) and network.encoder is None:
        raise ValueError(
            f"obs[{name!r}] must be a vector or an image to learn from, not {spec.shape}. Flatten "
            "it, or give a module of your own."
        )
    statistics = RunningMeanStd.unit(spec.shape)
    if spec.dtype != jnp.uint8:
        return statistics
    # A guess, until the first rollout has been seen.
    return statistics.replace(mean=statistics.mean + 128, variance=statistics.variance * 64**2)
