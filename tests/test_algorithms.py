"""PPO, GRPO and SAC on problems with known answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.integrate
import scipy.stats
from toys import KEY, QUIET, Puck, assert_same, batch_reset, small

import jaxenv
from jaxenv.algorithms import grpo, ppo, presets
from jaxenv.algorithms.experience import Envs, collect
from jaxenv.algorithms.networks import _patches
from jaxenv.algorithms.normalizer import RunningMeanStd
from jaxenv.algorithms.replay import Replay, Step
from jaxenv.parallel.capacity import nbytes
from jaxenv.training import update
from jaxenv.training.algorithm_config import BUILT_IN

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

ALGORITHMS = ["ppo", "grpo", "sac"]
# With next to no reward for entropy, SAC's values are the plain ones.
COLD = {"ppo": {}, "sac": {"initial_temperature": 1e-6, "target_entropy": -20, "target_rate": 0.2}}


class Switch(Puck):
    """Pays from the second step on."""

    lifetime: float = 100.0

    def observe(self, now, key):
        return jnp.array([now.buffers.count > 0], float)

    def reward_terms(self, before, now):
        return {"alive": before.buffers.count > 0}

    def terminated(self, now):
        return now.buffers.count >= self.lifetime


class Blind(Switch):
    def observe(self, now, key):
        return jnp.zeros(1)

    def reward_terms(self, before, now):
        return {"alive": 1.0}


class Guess(Puck):
    """One step, paid for an action equal to x, plus a bonus that only the critic can see."""

    spread: float = 0.8
    lifetimes: tuple[int, int] = (1, 3)

    def observe(self, now, key):
        policy = 5000 + 1000 * now.joint_pos("x")[None]
        return {"policy": policy, "critic": jnp.hstack([policy, now.buffers.lifetime])}

    def reward_terms(self, before, now):
        error = now.action[0] - before.joint_pos("x")
        return {"guess": -(error**2), "bonus": before.buffers.lifetime}

    def terminated(self, now):
        return True


def test_with_reward_1_and_a_time_limit_ppos_value_nears_10():
    env = jaxenv.make(Blind(episode_length=5))
    run = jaxenv.train(env, small("ppo", discount=0.9), total_steps=60_000, **QUIET)
    assert run.value(env.reset(KEY).obs) == pytest.approx(10, abs=0.1)


def test_ppos_values_stay_possible_when_no_step_begins_where_episodes_end():
    env = jaxenv.make("cartpole-classic", episode_length=12, weights={"alive": 0.5})
    run = jaxenv.train(env, small("ppo"), total_steps=100_000, **QUIET)
    assert run.value(env.reset(KEY).obs) == pytest.approx(0.5 / (1 - 0.99), abs=5)


@pytest.mark.parametrize("name", ["ppo", "sac"])
def test_time_outs_bootstrap_from_the_final_observation_and_terminations_do_not(name):
    env, settings = jaxenv.make(Switch(episode_length=3)), small(name, discount=0.9, **COLD[name])
    # Bootstrapping from the next episode's start would give less than 9 and 10.
    for lifetime, values in [(100, [9, 10]), (2, [0.9, 1])]:
        run = jaxenv.train(env.replace(lifetime=lifetime), settings, total_steps=80_000, **QUIET)
        assert run.value({"policy": jnp.array([[0.0], [1.0]])}) == pytest.approx(values, abs=0.15)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_policy_learns_from_badly_scaled_inputs_and_a_critic_from_its_own(name):
    env = jaxenv.make(Guess())
    run, state = jaxenv.train(env, small(name), total_steps=60_000, **QUIET), batch_reset(env, 50)
    assert_same(run.policy(state.obs), state.physics.qpos, atol=0.12)
    if name == "grpo":
        assert run.value is None
        assert run.metrics[-1]["train/masked_share"] == 7 / 8
    else:
        assert_same(run.value(state.obs), state.buffers.lifetime, atol=0.15)


@pytest.mark.parametrize(
    ("changes", "action"),
    [({"discount": 0.1}, 1), ({"discount": 1.0}, -1), ({"advantage": "episode"}, -1)],
)
def test_grpo_weighs_a_later_cost_by_its_discount(changes, action):
    class Debt(Switch):
        """The first action earns its value now, and costs twice that a step later."""

        def reward_terms(self, before, now):
            return {"debt": jnp.where(now.steps == 1, now.action[0], -2 * before.action[0])}

    env = jaxenv.make(Debt(lifetime=2))
    run = jaxenv.train(env, small("grpo", **changes), total_steps=15_000, **QUIET)
    assert action * run.policy(env.reset(KEY).obs) > 0.7


def test_grpo_stays_near_the_policy_that_it_starts_from_as_kl_weight_says():
    env, options = jaxenv.make(Guess()), QUIET | {"total_steps": 30_000}
    first, state = jaxenv.train(env, small("grpo"), **options), batch_reset(env, 50)
    contrary = env.replace(weights={"guess": -1})
    drifts = [
        jaxenv.train(contrary, small("grpo", kl_weight=w), start_from=first.folder, **options)
        for w in (0, 100)
    ]
    free, held = (np.abs(run.policy(state.obs) - first.policy(state.obs)).mean() for run in drifts)
    assert held < 0.05 < 0.5 < free


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ppo", pytest.param("grpo", marks=pytest.mark.learning)])
def test_a_policy_learns_from_pixels_alone(name):
    class Unseen(Guess):
        def observe(self, now, key):
            return jnp.zeros(1)

    env = jaxenv.with_pixels(
        jaxenv.make(Unseen(lifetimes=(1, 1))),
        width=30,
        height=6,
        camera=jaxenv.Camera(eye=(0, -3, 0), fovy=9),
    )
    # Both take 1,250 gradient steps.
    unroll = {"ppo": 4, "grpo": 1}[name]
    settings = small(name, learning_rate=2e-3, decay_steps=20_000, unroll=unroll)
    folder = jaxenv.train(env, settings, total_steps=20_000, **QUIET).folder
    state = batch_reset(env, 50)
    actions = jaxenv.load_run(folder, env=env).policy(state.obs)
    assert np.abs(actions - state.physics.qpos).mean() < 0.1  # 0.4 for a blind policy


def test_sac_refuses_pictures():
    with pytest.raises(ValueError, match="vectors"):
        jaxenv.train(jaxenv.with_pixels(jaxenv.make(Puck())), jaxenv.SAC())


def test_dense_layers_on_patches_are_convolutions():
    image, kernel = jax.random.normal(KEY, (2, 7, 8, 3)), jax.random.normal(KEY, (4, 4, 3, 5))
    layout = ("NHWC", "HWIO", "NHWC")
    expected = jax.lax.conv_general_dilated(
        image, kernel, (4, 4), [(0, 1), (0, 0)], dimension_numbers=layout
    )
    assert_same(_patches(image, 4) @ kernel.reshape(-1, 5), expected, atol=1e-4)


@pytest.mark.slow
def test_a_group_shares_start_goals_and_physics_and_differs_in_actions():
    env = jaxenv.make(
        "go2-joystick", engine="mujoco", episode_length=4, command_duration=(0.03, 0.05)
    )
    settings = small("grpo", num_envs=6, group_size=3, unroll=4).resolve(env)[0]
    learner = update.start(settings, env, KEY)
    start = grpo.new_groups(env, learner.experience.state, 3)
    envs, rollout = jax.jit(collect, static_argnums=4)(
        env, learner.agent.policy, Envs.of(start), KEY, 4
    )
    commands = start.buffers.command.velocity, envs.state.buffers.command.velocity
    assert (commands[0] != commands[1]).any()
    for shared in (start.physics.qpos, *commands, *start.model_params.values()):
        groups = np.reshape(shared, (2, 3, -1))
        assert (groups == groups[:, :1]).all()
        assert (groups[0] != groups[1]).any()
    assert len(np.unique(rollout.steps.action[0, :, 0])) == 6


def test_each_grpo_update_draws_new_groups_and_keeps_persistent_data():
    env = jaxenv.make(Guess(mass=1e12))  # so that an episode ends where it began
    settings = small("grpo").resolve(env)[0]
    learner, starts = update.start(settings, env, KEY), []
    for _ in range(3):
        learner = update.update(settings, env, learner, np.float32(0))[0]
        starts.append(np.array(learner.experience.state.physics.qpos).reshape(8, 8))
    assert (np.ptp(starts, axis=-1) == 0).all()
    assert len(np.unique(starts)) == 3 * 8
    assert (learner.experience.state.persistent["episodes"] == 3).all()


def test_group_advantages_equal_their_definition():
    rewards = np.random.default_rng(0).normal(size=(5, 6))
    rewards[2:, :2] = 0  # two of the first group end early; its last survivor is still compared
    to_go = np.array([0.9 ** np.arange(5 - t) @ rewards[t:] for t in range(5)])
    for changes, scores in [
        ({"discount": 0.9}, to_go),
        ({"advantage": "episode"}, np.tile(rewards.sum(axis=0), (5, 1))),
    ]:
        found = grpo.advantages(jaxenv.GRPO(group_size=3, **changes), jnp.asarray(rewards))
        expected = scipy.stats.zscore(scores.reshape(5, 2, 3), axis=-1).reshape(5, 6)
        assert_same(found, expected, atol=1e-4)


@pytest.mark.parametrize("reward", [0.0, 0.1, 1234.567])
def test_equal_returns_give_no_advantage(reward):
    settings = jaxenv.GRPO(group_size=7, discount=0.99)
    assert (grpo.advantages(settings, jnp.full((50, 14), reward)) == 0).all()


def test_gae_equals_its_definition():
    rng = np.random.default_rng(0)
    reward, values, final_values = rng.normal(size=(3, 30, 4))
    terminated, truncated = rng.random((2, 30, 4)) < 0.15
    steps = type(
        "Steps", (), {"reward": reward, "terminated": terminated, "done": terminated | truncated}
    )
    expected = np.zeros((30, 4))
    for start, env in np.ndindex(30, 4):
        for t in range(start, 30):
            error = (
                reward[t, env] + 0.9 * final_values[t, env] * ~terminated[t, env] - values[t, env]
            )
            expected[start, env] += (0.9 * 0.8) ** (t - start) * error
            if steps.done[t, env]:
                break
    assert_same(ppo.advantages(steps, values, final_values, 0.9, 0.8), expected, atol=1e-5)


@pytest.mark.parametrize("chunks", [1, 3, 7])
def test_replay_gives_n_step_returns_of_the_newest_rows(chunks):
    rng, count, rows = np.random.default_rng(chunks), 4 * chunks, 10
    ids, reward = np.arange(2 * count).reshape(count, 2), rng.normal(size=(count, 2))
    terminated, truncated = rng.random((2, count, 2)) < 0.2
    steps = Step(ids, ids, reward, -ids, terminated, terminated | truncated)
    steps = jax.tree.map(jnp.asarray, steps)
    replay = Replay.empty(jax.tree.map(lambda x: x[0], steps), rows)
    for start in range(0, count, 4):
        replay = replay.add(jax.tree.map(lambda x, start=start: x[start : start + 4], steps))
    sample = jax.device_get(replay.sample(KEY, (400,), 3, 0.5))

    assert set(sample.obs) == set(ids[-rows:].ravel())
    for i, (first, env) in enumerate(zip(*np.divmod(sample.obs, 2), strict=True)):
        last = first
        while last < min(first + 2, count - 1) and not steps.done[last, env]:
            last += 1
        discounts = 0.5 ** np.arange(last - first + 1)
        assert sample.reward[i] == pytest.approx(
            discounts @ reward[first : last + 1, env], abs=1e-5
        )
        assert sample.bootstrap[i] == 0.5 * discounts[-1] * ~terminated[last, env]
        assert sample.final_obs[i] == -ids[last, env]


def test_sacs_action_density_integrates_to_one():
    env = jaxenv.make(Puck())
    policy = update.create_agent(small("sac").resolve(env)[0], env, KEY).policy
    actions, log_probs = policy.sample({"policy": jnp.zeros((20_000, 3))}, KEY)
    order = np.argsort(actions[:, 0])
    area = scipy.integrate.trapezoid(np.exp(log_probs)[order], actions[order, 0])
    assert area == pytest.approx(1, abs=0.01)


def test_running_moments_equal_those_of_the_chosen_samples():
    samples, moments = (
        np.random.default_rng(0).normal(50, [1, 9], (100, 2)),
        RunningMeanStd.unit((2,)),
    )
    is_chosen = np.arange(100) % 3 > 0
    for rows in np.split(np.arange(100), [3, 40, 41]):
        moments = moments.update(jnp.asarray(samples[rows]), where=is_chosen[rows])
    chosen = samples[is_chosen]
    assert_same((moments.mean, moments.variance), (chosen.mean(0), chosen.var(0)), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("platform", ["cpu", "gpu"])
@pytest.mark.parametrize("name", ALGORITHMS)
def test_every_task_has_a_valid_preset(name, platform, monkeypatch):
    monkeypatch.setattr(presets, "default_platform", lambda: platform)
    for env in map(jaxenv.make, jaxenv.list_tasks()):
        settings, steps = BUILT_IN[name](symmetry=False).resolve(env)
        assert steps > 10 * settings.steps_per_update
        assert (settings.num_envs >= (128 if name == "sac" else 1024)) == (platform == "gpu")


@pytest.mark.parametrize("name", ALGORITHMS)
@pytest.mark.parametrize(
    ("given", "steps"), [({}, 300_000), ({}, 20_000_000), ({}, None), ({"num_envs": 128}, None)]
)
def test_an_accelerator_takes_no_fewer_gradient_steps(name, given, steps, monkeypatch):
    env, counts = jaxenv.make("go2-joystick", engine="mujoco"), []
    for platform in ("cpu", "gpu"):
        monkeypatch.setattr(presets, "default_platform", lambda platform=platform: platform)
        settings, total = BUILT_IN[name](**given).resolve(env, steps)
        each = settings.epochs * settings.minibatches if name == "ppo" else settings.gradient_steps
        counts.append(each * total / settings.steps_per_update)
    assert counts[1] >= counts[0]


def test_sacs_buffer_on_an_accelerator_leaves_room_on_a_small_host(monkeypatch):
    monkeypatch.setattr(presets, "default_platform", lambda: "gpu")
    env = jaxenv.make("g1-track", engine="mujoco")  # which has the largest observations
    learner = jax.eval_shape(update.start, jaxenv.SAC().resolve(env)[0], env, KEY)
    assert nbytes(learner) < 3 * 2**30


@pytest.mark.slow
@pytest.mark.learning
@pytest.mark.runs_long
def test_ppo_learns_on_mjx():
    run = jaxenv.train(jaxenv.make("cartpole-classic", engine="mjx"), **QUIET)
    assert jaxenv.evaluate(run.env, run.policy, KEY).mean_length > 475


@pytest.mark.slow
@pytest.mark.parametrize("name", ALGORITHMS)
def test_training_and_resuming_work_on_mjx_in_64_bit(name):
    with jax.enable_x64():
        env = jaxenv.make("cartpole-classic", engine="mjx")
        folder = jaxenv.train(env, small(name), total_steps=512, **QUIET).folder
    run = jaxenv.resume(folder, total_steps=1024, progress=False)
    assert {leaf.dtype.name for leaf in jax.tree.leaves(run.policy)} == {"float64"}
    assert [row["train/skipped_updates"] for row in run.metrics] == [0, 0]
