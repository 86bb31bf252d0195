"""A policy as an ONNX model, from observations and any memory to the action and next memory."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx

from jaxenv.core.env import Env
from jaxenv.exporting import convert
from jaxenv.exporting.arithmetic import UnsupportedError
from jaxenv.exporting.onnx_graph import Graph, Tensor
from jaxenv.rollouts.policy import Policy, call
from jaxenv.storage.archive import by_name

_FLOAT = np.dtype(np.float32)


@dataclasses.dataclass(frozen=True)
class PolicyModel:
    """`entries` has the model's input for each entry of `obs` that the policy reads."""

    proto: onnx.ModelProto
    entries: dict[str, str]


def memory_inputs(memory: Any) -> dict[str, Any]:
    """Its arrays by the model's names for them. Each one's output is named "next_" and that."""
    return {f"memory_{path}".removesuffix("_"): x for path, x in by_name(memory).items()}


def act(policy: Policy, obs: Any, key: jax.Array, memory: Any) -> dict[str, jax.Array]:
    """What the model is to give for one env, by its outputs' names."""
    action, memory, _ = call(policy, obs, key, memory)
    memories = {f"next_{name}": x for name, x in memory_inputs(memory).items()}
    return {"action": jnp.clip(action, -1, 1)} | memories


def policy_model(policy: Policy, env: Env, memory: Any) -> PolicyModel:
    """All tensors are float32, with a batch axis of any size."""
    spec, graph = env.observation_spec, Graph()
    closed, shapes = jax.make_jaxpr(lambda *x: act(policy, *x), return_shape=True)(
        spec, jax.random.key(0), memory
    )
    obs = {
        name: Tensor(f"entry_{i}", spec[name].shape, _FLOAT) for i, name in enumerate(sorted(spec))
    }
    past = {k: Tensor(f"past_{k}", x.shape, _FLOAT) for k, x in memory_inputs(memory).items()}
    draws = UnsupportedError("a random draw. Export the function that gives its mean action")
    operands = [
        graph.cast(x, aval.dtype) if isinstance(x, Tensor) else x
        for x, aval in zip((*obs.values(), draws, *past.values()), closed.in_avals, strict=True)
    ]
    outputs = {}
    for name, value in zip(sorted(shapes), convert.run(graph, closed, *operands), strict=True):
        if isinstance(value, UnsupportedError):
            raise ValueError(f"The policy cannot be exported, since it holds {value}.")
        outputs[name] = graph.batched(graph.cast(value, float))
    read = graph.used(obs, list(outputs.values())) or ["policy"]
    entries = {name: "obs" if len(read) == 1 else f"obs_{name}" for name in read}
    inputs = {entries[name]: obs[name] for name in read} | past
    return PolicyModel(graph.model(inputs, outputs), entries)
