"""Behaviour cloning of panda-lift from a LeRobot dataset of the task's script.

jaxenv collect panda-lift --policy scripted --only success --episodes 300 --out demos
python docs/examples/clone.py demos
"""

import sys
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import optax
import pandas as pd

import jaxenv

UPDATES, BATCH = 20_000, 256
# A clone that sees these repeats its last action. That fits all steps but the few that matter.
HIDDEN = ("last_actions", "joint_velocities")

env = jaxenv.make("panda-lift")
parts = env.observation_layout["policy"]
shown = np.r_[tuple(where for name, where in parts.items() if name not in HIDDEN)]

table = pd.read_parquet(Path(sys.argv[1], "data"))
observations, actions = (np.stack(table[name]) for name in ("observation.state", "action"))
mean, std = observations.mean(axis=0), observations.std(axis=0) + 0.01

layers = [layer for _ in range(3) for layer in (nn.Dense(128), nn.gelu)]
network = nn.Sequential([*layers, nn.Dense(env.action_size)])
optimizer = optax.adam(optax.cosine_decay_schedule(3e-3, UPDATES))


def act(weights: Any, seen: jax.Array) -> jax.Array:
    return network.apply(weights, ((seen - mean) / std)[..., shown])


def update(carry: Any, key: jax.Array) -> tuple[Any, None]:
    weights, moments = carry
    seen, shown_action = (jax.random.choice(key, x, (BATCH,)) for x in (observations, actions))
    slope = jax.grad(lambda weights: optax.l2_loss(act(weights, seen), shown_action).mean())(
        weights
    )
    change, moments = optimizer.update(slope, moments)
    return (optax.apply_updates(weights, change), moments), None


first, batches, trial = jax.random.split(jax.random.key(1), 3)
weights = network.init(first, observations[0, shown])
carry = weights, optimizer.init(weights)
(weights, _), _ = jax.lax.scan(update, carry, jax.random.split(batches, UPDATES))

scores = jaxenv.evaluate(env, lambda obs, key: act(weights, obs["policy"]), trial, episodes=200)
print(f"success {scores.success_rate:.0%}")
