"""Automatic resets."""

from jaxenv.core.env import Env, with_layers


def autoreset(env: Env) -> Env:
    """An env whose `step` begins a freshly drawn episode as soon as one ends.

    The step that ends an episode keeps that transition's reward, terms, metrics, flags and
    `final`. Its physics, buffers, model values, counters and `obs` are the new episode's.
    """
    return with_layers(env, autoreset=True)
