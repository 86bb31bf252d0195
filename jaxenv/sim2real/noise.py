"""Observation noise."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp

from jaxenv._util.checks import check_names
from jaxenv.core.draws import uniforms


def with_noise(
    key: jax.Array, parts: Mapping[str, jax.Array], widths: Mapping[str, float]
) -> dict[str, jax.Array]:
    """`parts` in their order, with uniform noise within ± `widths[name]` on those it names."""
    check_names("observation to add noise to", widths, parts)
    names = sorted(widths)
    noises = uniforms(key, *((-widths[x], widths[x], jnp.shape(parts[x])) for x in names))
    return dict(parts) | {name: parts[name] + x for name, x in zip(names, noises, strict=True)}
