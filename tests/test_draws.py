"""The tasks' own random draws."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

from jaxenv.core.draws import uniforms

COUNT = 20_000


@pytest.mark.parametrize("stride", [(0, 1), (1, 0), (0x9E3779B9, 0x7F4A7C15)])
def test_draws_are_uniform_and_independent_even_from_evenly_spaced_keys(stride):
    words = np.arange(COUNT, dtype=np.uint32)[:, None] * np.array(stride, np.uint32)
    draw = jax.vmap(lambda key: uniforms(key, (2.0, 4.0), (0.0, 1.0, (2, 3))))
    single, block = draw(jax.random.wrap_key_data(jnp.asarray(words)))
    units = np.column_stack([(single - 2) / 2, block.reshape(COUNT, 6)])
    assert scipy.stats.kstest(units, "uniform").pvalue.min() > 1e-3

    # Every pair among one key's draws and the next key's fills a 10 x 10 grid evenly.
    cells = np.int32(10 * np.hstack([units[:-1], units[1:]]))
    for i, j in zip(*np.triu_indices(14, k=1), strict=True):
        assert scipy.stats.chisquare(np.bincount(10 * cells[:, i] + cells[:, j])).pvalue > 1e-5
