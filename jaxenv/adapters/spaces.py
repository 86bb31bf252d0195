"""An env's observations and actions as Gymnasium's spaces, which skrl uses too."""

from collections.abc import Sequence

import numpy as np
from gymnasium import spaces

from jaxenv._util.checks import check_name
from jaxenv.core.env import Env


def observation_space(env: Env, names: str | Sequence[str]) -> spaces.Space[object]:
    if not isinstance(names, str):
        return spaces.Dict({name: observation_space(env, name) for name in names})
    check_name("observation", names, specs := env.observation_spec)
    shape, dtype = specs[names].shape, np.dtype(specs[names].dtype)
    if dtype.kind in "iu":
        return spaces.Box(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype.type)
    low, high = (0, 1) if dtype.kind == "b" else (-np.inf, np.inf)
    return spaces.Box(low, high, shape, dtype.type)


def action_space(env: Env) -> spaces.Box:
    return spaces.Box(-1, 1, (env.action_size,), np.float32)
