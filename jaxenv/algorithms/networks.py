"""Networks, and the running statistics that scale their inputs."""

from typing import Any, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import struct

from jaxenv._util.checks import check_name
from jaxenv._util.tree import Struct, Tree
from jaxenv.core.state import Arrays
from jaxenv.parallel import collectives

_VARIANCE_FLOOR = 1e-6
LARGEST_INPUT = 10.0  # in standard deviations
CONVOLUTIONS = ((4, 16), (2, 32), (2, 32))  # each layer's patch side and channels


class Network(nn.Module):
    """An MLP. For an image (..., height, width, channels), a small CNN comes before it."""

    hidden: tuple[int, ...]
    outputs: int
    output_gain: float = 1.0
    layer_norm: bool = False

    @nn.compact
    def __call__(self, x: jax.Array, is_image: bool) -> jax.Array:
        if is_image:
            for side, channels in CONVOLUTIONS:
                x = nn.silu(_dense(channels, 2.0)(_patches(x, side)))
            x = x.reshape(*x.shape[:-3], -1)
        for width in self.hidden:
            x = _dense(width, 2.0)(x)
            x = nn.silu(nn.LayerNorm(param_dtype=x.dtype)(x) if self.layer_norm else x)
        return _dense(self.outputs, self.output_gain**2)(x)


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


class RunningMeanStd(Struct):
    """The running mean and variance of a quantity."""

    mean: jax.Array
    variance: jax.Array
    count: jax.Array

    @classmethod
    def unit(cls, shape: tuple[int, ...]) -> Self:
        return cls(jnp.zeros(shape), jnp.ones(shape), jnp.zeros(()))

    @property
    def std(self) -> jax.Array:
        # Most pixels hardly vary, so an image has one scale for all.
        variance = self.variance.mean() if self.variance.ndim == 3 else self.variance
        return jnp.sqrt(variance + _VARIANCE_FLOOR)

    def update(self, samples: jax.Array, most_count: float = jnp.inf, where: Any = True) -> Self:
        """Adds `samples` (..., *shape) for which `where` (...) holds, from every device.

        The past weighs as no more than `most_count` samples.
        """
        batch = samples.shape[: samples.ndim - self.mean.ndim]
        weights = jnp.broadcast_to(where, batch).astype(float).ravel()
        samples, added = samples.reshape(len(weights), -1).astype(float), weights.sum()
        added, total = collectives.total((added, jnp.sum(samples * weights[:, None], axis=0)))
        mean = total / added
        spread = (
            collectives.total(jnp.sum((samples - mean) ** 2 * weights[:, None], axis=0)) / added
        )
        count = jnp.minimum(self.count, most_count) + added
        share, shift = added / count, mean.reshape(self.mean.shape) - self.mean
        variance = (1 - share) * (self.variance + share * shift**2)
        variance += share * spread.reshape(self.mean.shape)
        return self.replace(mean=self.mean + share * shift, variance=variance, count=count)

    def standardize(self, x: jax.Array) -> jax.Array:
        """No gradient reaches the moments, so an optimiser can be given a whole agent."""
        return (x - jax.lax.stop_gradient(self.mean)) / jax.lax.stop_gradient(self.std)


class NormalizedNetwork(Struct):
    """A network on one standardised entry of the observation, and perhaps on an action."""

    params: Any
    inputs: RunningMeanStd
    network: Network = struct.field(pytree_node=False)
    obs_key: str = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls, network: Network, obs_key: str, spec: Any, key: jax.Array, action_size: int = 0
    ) -> Self:
        check_name("observation", obs_key, spec)
        shape = spec[obs_key].shape
        if len(shape) not in (1, 3):
            raise ValueError(
                f"obs[{obs_key!r}] must be a vector or an image to learn from, not {shape}."
            )
        example = jnp.zeros((*shape[:-1], shape[-1] + action_size))
        inputs = RunningMeanStd.unit(shape)
        if spec[obs_key].dtype == jnp.uint8:  # a guess, until the first rollout has been seen
            inputs = inputs.replace(mean=inputs.mean + 128, variance=inputs.variance * 64**2)
        return cls(network.init(key, example, len(shape) == 3)["params"], inputs, network, obs_key)

    def __call__(self, obs: Arrays, action: jax.Array | None = None) -> jax.Array:
        x = jnp.clip(self.inputs.standardize(obs[self.obs_key]), -LARGEST_INPUT, LARGEST_INPUT)
        x = x if action is None else jnp.concatenate([x, action], axis=-1)
        is_image = self.inputs.mean.ndim == 3
        return jnp.asarray(self.network.apply({"params": self.params}, x, is_image))


def update_normalizers(tree: Tree, obs: Arrays, where: Any = True) -> Tree:
    """`tree` with `obs` (steps, envs, ...) added to the moments of each `NormalizedNetwork` in it."""

    def updated(node: Any) -> Any:
        if not isinstance(node, NormalizedNetwork):
            return node
        return node.replace(inputs=node.inputs.update(obs[node.obs_key], where=where))

    return jax.tree.map(updated, tree, is_leaf=lambda node: isinstance(node, NormalizedNetwork))
