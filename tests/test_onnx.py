"""Any policy's export, run by onnxruntime against JAX."""

import json
from pathlib import Path

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from toys import KEY, QUIET, Cue, assert_same, slow, small

import jaxenv
from jaxenv.exporting import convert
from jaxenv.exporting.onnx_graph import Graph, Tensor
from jaxenv.tasks import scripted_policy

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

TABLE = np.arange(12.0, dtype=np.float32).reshape(4, 3)


def layer(module, shape):
    params = module.init(KEY, jnp.zeros(shape))
    return lambda x: module.apply(params, x.reshape(shape))


# Each makes a function of an array (4, 6).
FUNCTIONS = {
    "activations": lambda: (
        lambda x: jnp.stack(
            [
                f(x)
                for f in (nn.relu, nn.elu, nn.gelu, nn.silu, nn.softplus, nn.leaky_relu, nn.softmax)
            ]
            + [nn.gelu(x, approximate=False), nn.log_sigmoid(x), nn.hard_tanh(x), nn.selu(x)]
        )
    ),
    "arithmetic": lambda: (
        lambda x: (
            jnp.arctan2(x, x[::-1]) + x**3 + jnp.abs(x) ** 0.3 + 2**x + x % 0.7 + jnp.round(3 * x)
        )
    ),
    "logic": lambda: (
        lambda x: jnp.where((x > 0) ^ (x[0] < x), x != x[1], jnp.isfinite(x) & (x > 1))
    ),
    "reductions": lambda: (
        lambda x: jnp.hstack(
            [
                x.max(0),
                x.min(1),
                x.prod(),
                (x > 0).any(1),
                (x > 0).sum(),
                x.argmax(1),
                x.cumsum(1)[2],
            ]
        )
    ),
    "products": lambda: (
        lambda x: jnp.einsum("ab,ac->cab", x, x)[1] + (TABLE.T @ x)[0] + x[0] @ x[1]
    ),
    "indexing": lambda: (
        lambda x: jnp.hstack(
            [x[[2, 0], 1::2].ravel(), jnp.roll(x, 2, 1)[0], jnp.pad(x, 1)[1], jnp.tile(x[0], 2)]
        )
    ),
    "writes": lambda: (
        lambda x: x.at[1].set(x[0]).at[np.array([0, 0, 3])].add(x[1:]).at[2, 2].set(7)
    ),
    "lookups": lambda: (
        lambda x: jnp.hstack(
            [
                jnp.asarray(TABLE)[x[:, 0].argmax()],
                x[x.argmin(0)].ravel(),
                jnp.take_along_axis(x, x.argmax(1)[:, None], 1)[:, 0],
            ]
        )
    ),
    "control flow": lambda: (
        lambda x: (
            jax.lax.cond(x[0, 0] > 0, jnp.sin, jnp.ones_like, x)
            + jax.lax.scan(lambda c, row: (c * row + 1, c), jnp.zeros(6), x, reverse=True)[1]
        )
    ),
    "a constant": lambda: lambda x: jnp.ones(3),
    "norms": lambda: layer(nn.Sequential([nn.Dense(8), nn.LayerNorm(), nn.RMSNorm()]), (4, 6)),
    "attention": lambda: layer(nn.MultiHeadAttention(2), (1, 4, 6)),
    "convolutions": lambda: layer(
        nn.Sequential(
            [
                nn.Conv(4, (3, 2), strides=(1, 2)),
                lambda x: nn.max_pool(x, (2, 2), padding="SAME"),
                nn.Conv(2, (2, 1), kernel_dilation=2, feature_group_count=2),
                lambda x: nn.avg_pool(x, (2, 1), (2, 1)),
            ]
        ),
        (1, 4, 3, 2),
    ),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_in_onnx_what_it_gives_in_jax(name):
    function, graph = FUNCTIONS[name](), Graph()
    batch = np.random.default_rng(0).normal(size=(5, 4, 6)).astype(np.float32)
    x = Tensor("in", (4, 6), batch.dtype)
    (y,) = convert.run(graph, jax.make_jaxpr(function)(batch[0]), x)
    assert not isinstance(y, Exception), y
    model = graph.model({"x": x}, {"y": graph.batched(graph.cast(y, float))})
    onnx.checker.check_model(model, full_check=True)
    (found,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": batch})
    np.testing.assert_allclose(found, jax.jit(jax.vmap(function))(batch), rtol=2e-5, atol=2e-5)


def actions_by_the_manifest(folder, steps):
    """As a robot's program would run it, for the first env."""
    table = json.loads(Path(folder, "manifest.json").read_text())
    session, actions = onnxruntime.InferenceSession(Path(folder, "policy.onnx")), []
    for t in range(len(steps.reward)):
        if steps.episode_steps[t, 0] == 1:
            memory = {x["input"]: np.float32([x["initial"]]) for x in table["memory"]}
        obs = {x["input"]: np.float32(steps.obs[x["name"]][t, :1]) for x in table["observations"]}
        action, *after = session.run(
            ["action", *(x["output"] for x in table["memory"])], obs | memory
        )
        memory = dict(zip(memory, after, strict=True))
        actions.append(action)
    return np.array(actions), table


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["gru", *slow("lstm")])
def test_a_recurrent_policy_on_two_entries_runs_from_its_manifest(cell):
    env = jaxenv.autoreset(jaxenv.make(Cue()))
    ppo = small("ppo", recurrent=cell, memory_size=4, actor_obs=("policy", "hint"))
    run = jaxenv.train(env, ppo, total_steps=2048, **QUIET)
    _, steps = jaxenv.rollout(env, run.policy, KEY, num_steps=20)
    actions, table = actions_by_the_manifest(jaxenv.export(run, "out"), steps)
    assert_same(actions, np.clip(steps.action, -1, 1), atol=1e-5)
    assert [x["input"] for x in table["observations"] + table["memory"]] == [
        "obs_hint",
        "obs_policy",
        "memory",
    ]
    assert (table["format_version"], table["observation"]) == (2, None)


def test_a_stored_export_of_format_2_runs_from_its_manifest():
    run = jaxenv.load_run(Path(__file__).parent / "data" / "run-v3")
    _, steps = jaxenv.rollout(jaxenv.autoreset(run.env), run.policy, KEY, num_steps=20)
    actions, _ = actions_by_the_manifest(Path(__file__).parent / "data" / "export-v2", steps)
    assert_same(actions, np.clip(steps.action, -1, 1), atol=1e-5)


def test_a_function_with_a_memory_of_its_own_and_extras_exports():
    def policy(obs, key, memory):
        memory = {"sum": memory["sum"] + obs["policy"], "count": memory["count"] + 1}
        return memory["sum"] / memory["count"], memory, {"unused": jax.random.normal(key)}

    env, blank = (
        jaxenv.autoreset(jaxenv.make(Cue())),
        {"sum": np.full(1, 0.1, np.float32), "count": 2},
    )
    _, steps = jaxenv.rollout(env, policy, KEY, num_steps=20, memory=blank)
    actions, table = actions_by_the_manifest(
        jaxenv.export(policy, "out", env=env, memory=blank), steps
    )
    assert_same(actions, steps.action, atol=1e-6)
    assert (table["observation"]["input"], table["training_steps"]) == ("obs", None)


def test_each_entry_lists_only_its_own_transforms():
    env = jaxenv.with_pixels(jaxenv.stack_observations(jaxenv.make(Cue()), 2), width=4, height=4)
    jaxenv.export(lambda obs, key: obs["policy"][:1] + obs["pixels"].mean() / 999, "out", env=env)
    table = json.loads(Path("out/manifest.json").read_text())["observations"]
    found = {x["name"]: [call["name"] for call in x["transforms"]] for x in table}
    assert found == {"pixels": ["with_pixels"], "policy": ["stack_observations"]}


@pytest.mark.slow
@pytest.mark.parametrize("task", ["panda-lift", "stewart-balance"])
def test_a_scripted_policy_exports(task):
    env = jaxenv.make(task, engine="mujoco")
    _, steps = jaxenv.rollout(env, policy := scripted_policy(env), jax.random.key(1), num_steps=40)
    assert_same(
        actions_by_the_manifest(jaxenv.export(policy, "out", env=env), steps)[0], steps.action, 1e-4
    )


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda obs, key: jax.random.normal(key, (1,)), "a random draw"),
        (lambda obs, key: jnp.sort(jnp.hstack([*obs.values()]))[:1], "the operation sort"),
        (jaxenv.state_policy(lambda state, key: state.physics.qpos), "no State"),
    ],
)
def test_what_onnx_is_not_given_is_refused_by_name(policy, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.export(policy, "out", env=jaxenv.make(Cue()))
    with pytest.raises(TypeError, match="and its env="):
        jaxenv.export(policy, "out")
    assert not Path("out").exists()
