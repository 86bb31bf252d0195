"""The learning algorithms, and the pieces from which to write another."""

from jaxenv.algorithms.agents import Agent, GaussianPolicy, Learner, ValueCritic
from jaxenv.algorithms.experience import Envs, Rollout, collect
from jaxenv.algorithms.networks import Network, NormalizedNetwork
from jaxenv.algorithms.normalizer import update_normalizers
from jaxenv.parallel.collectives import own_key, standardized

__all__ = [
    "Agent",
    "Envs",
    "GaussianPolicy",
    "Learner",
    "Network",
    "NormalizedNetwork",
    "Rollout",
    "ValueCritic",
    "collect",
    "own_key",
    "standardized",
    "update_normalizers",
]
