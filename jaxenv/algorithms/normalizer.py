"""Running statistics, which scale a network's inputs and a critic's targets."""

from typing import Any, Self

import jax
import jax.numpy as jnp

from jaxenv._util.tree import Struct, Tree
from jaxenv.core.state import Arrays
from jaxenv.parallel import collectives

_VARIANCE_FLOOR = 1e-6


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
        """No gradient reaches the statistics."""
        return (x - jax.lax.stop_gradient(self.mean)) / jax.lax.stop_gradient(self.std)


def is_statistic(node: Any) -> bool:
    return isinstance(node, RunningMeanStd)


def update_normalizers(tree: Tree, obs: Arrays, where: Any = True) -> Tree:
    """`tree` with `obs` (steps, envs, ...) added to the statistics of each network in it.

    `where` (steps, envs) says which observations count.
    """

    def is_network(node: Any) -> bool:
        return hasattr(node, "with_statistics_of")

    return jax.tree.map(
        lambda node: node.with_statistics_of(obs, where) if is_network(node) else node,
        tree,
        is_leaf=is_network,
    )
