"""The control tasks against dm_control itself."""

import jax
import mujoco
import numpy as np
import pytest
import scipy.stats
from oracle import Oracle, suite
from toys import KEY

import jaxenv
from jaxenv.physics.mjx.model import solver_model
from jaxenv.tasks import CONTROL_SUITE

pytestmark = pytest.mark.usefixtures("quick_compiles")

BATCH = 128


class Pair:
    """One task twice. Ours is compiled once, for 64-bit batches of one size."""

    def __init__(self, name):
        self.env, self.oracle = jaxenv.make(name, engine="mujoco"), Oracle(name)
        self.reset, self.step = jax.jit(jax.vmap(self.env.reset)), jax.jit(jax.vmap(self.env.step))
        self._put = jax.jit(jax.vmap(self._put_one))

    def starts(self, seed):
        return self.reset(jax.random.split(jax.random.key(seed), BATCH))

    def put(self, states):
        """Our batch, in these states of the oracle's, repeated to fill it."""
        return self._put(self.starts(0), stacked([states[i % len(states)] for i in range(BATCH)]))

    def _put_one(self, state, fields):
        buffers = state.buffers and state.buffers.replace(target=fields["target"])
        state = state.replace(physics=state.physics.replace(act=fields["act"]))
        return self.env.set_state(state, qpos=fields["qpos"], qvel=fields["qvel"], buffers=buffers)


@pytest.fixture(scope="module", params=CONTROL_SUITE)
def pair(request):
    return Pair(request.param)


def stacked(rows):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *rows)


def fields(state):
    target = state.buffers.target if state.buffers else np.empty((BATCH, 0))
    physics = {name: getattr(state.physics, name) for name in ("qpos", "qvel", "act")}
    return jax.tree.map(np.array, physics | {"target": target})


def results(state):
    return np.column_stack([state.physics.qpos, state.obs["policy"], state.reward])


def test_the_suite_is_the_benchmark_and_two_quadrupeds():
    names = {f"{domain}-{task}".replace("_", "-") for domain, task in suite().BENCHMARKING}
    assert set(CONTROL_SUITE) == names | {"quadruped-walk", "quadruped-run"}


def test_timing_matches(pair):
    assert pair.env.dt == pytest.approx(pair.oracle.env.control_timestep())
    assert pair.env.episode_length == pytest.approx(pair.oracle.env._step_limit)


@pytest.mark.parametrize("engine", ["mujoco", pytest.param("simd", marks=pytest.mark.slow)])
def test_trajectories_match(pair, engine, x64, monkeypatch):
    """From starts, and from later in episodes, when the bodies have fallen on the floor."""
    oracle, rng, starts = pair.oracle, np.random.default_rng(0), []
    for delay in (0, 0, 0, 40, 80, 120):
        oracle.env.reset()
        for action in rng.uniform(-1, 1, (delay, pair.env.action_size)):
            oracle.step(action)
        starts.append(oracle.state())
    actions = rng.uniform(-1, 1, (50, BATCH, pair.env.action_size))
    state = pair.put(starts)
    # The rest of the batch is finished, and so costs no time.
    state = state.replace(
        terminated=np.arange(BATCH) >= len(starts), episode_steps=state.episode_steps + 1
    )
    step = (
        pair.step if engine == "mujoco" else jax.jit(jax.vmap(pair.env.replace(engine=engine).step))
    )
    first, found = (
        np.array(state.obs["policy"]),
        [results(state := step(state, a)) for a in actions],
    )
    if engine == "simd":  # which finds the solution, where MuJoCo's solver may stop just short
        monkeypatch.setattr(oracle.model.opt, "tolerance", 0)
    for i, start in enumerate(starts):
        oracle.set_state(**start)
        np.testing.assert_allclose(first[i], oracle.obs() * ~oracle.is_force(), atol=1e-9, rtol=0)
        expected = [oracle.step(action) for action in actions[:, i]]
        np.testing.assert_allclose(np.array(found)[:, i], expected, atol=1e-6, rtol=0)


def test_rewards_match_over_their_whole_range(pair, x64):
    """Random actions earn next to nothing, so this searches for states that are paid."""
    rng, states, actions, rewards = np.random.default_rng(0), [], [], []
    for seed in range(8):
        drawn = fields(pair.starts(seed))
        if seed % 2:
            drawn["qpos"][:] = pair.oracle.model.qpos0
        fastest = 0.2 if pair.oracle.model.opt.density else 30  # a fluid's drag would blow up
        for name, largest in (("qpos", 2), ("qvel", fastest)):
            spread = largest * 10 ** rng.uniform(-3, 0, (BATCH, 1))
            drawn[name] += spread * rng.normal(size=drawn[name].shape)
        states += [{name: array[i] for name, array in drawn.items()} for i in range(BATCH)]
        actions.append(rng.uniform(-1, 1, (BATCH, pair.env.action_size)))
        state = pair.step(pair.put(states[-BATCH:]), actions[-1])
        rewards.append(np.where(state.diverged, np.nan, state.reward))
    actions, rewards = np.concatenate(actions), np.concatenate(rewards)
    chosen = np.flatnonzero(np.isfinite(rewards))

    def oracle_reward(i, nudge=0):
        pair.oracle.set_state(**states[i] | {"qpos": states[i]["qpos"] + nudge})
        return pair.oracle.step(actions[i])[-1]

    expected = [oracle_reward(i) for i in chosen]
    for i, reward in zip(chosen, expected, strict=True):
        if abs(rewards[i] - reward) > 1e-6:
            # Only where the oracle itself makes as much of a rounding error.
            nudges = 1e-15 * rng.normal(size=(16, len(states[i]["qpos"])))
            assert abs(rewards[i] - reward) <= np.ptp([oracle_reward(i, x) for x in nudges]) < 1e-4
    assert len(chosen) > 0.9 * len(rewards)
    assert np.ptp(expected) > 0.4


def test_the_models_have_the_same_contacts_and_accelerations_in_any_pose(pair):
    models, rng = (pair.env.mj_model, pair.oracle.model), np.random.default_rng(0)
    ours, theirs = datas = [mujoco.MjData(model) for model in models]
    limited, (low, high) = models[1].jnt_limited.astype(bool), models[1].jnt_range.T
    for _ in range(200):
        qpos = models[1].qpos0 + rng.uniform(0, 0.7) * rng.normal(size=models[1].nq)
        qpos[models[1].jnt_qposadr[limited]] = rng.uniform(1.2 * low, 1.2 * high)[limited]
        qvel, ctrl = rng.normal(size=models[1].nv), rng.uniform(-1, 1, models[1].nu)
        for model, data in zip(models, datas, strict=True):
            data.qpos, data.qvel, data.ctrl = qpos, qvel, ctrl
            mujoco.mj_forward(model, data)
        assert sorted(ours.contact.dist) == pytest.approx(sorted(theirs.contact.dist), abs=1e-6)
        assert np.abs(ours.qacc - theirs.qacc).max() < 1e-5 * np.abs(theirs.qacc).max()


def test_starts_have_the_same_distribution(pair, x64):
    oracle, expected, found = pair.oracle, [], []
    for _ in range(3 * BATCH):
        oracle.env.reset()
        expected.append(np.hstack([*oracle.state().values(), oracle.obs() * ~oracle.is_force()]))
    for state in map(pair.starts, range(8)):
        drawn = fields(state)
        found.append(np.hstack([*(drawn[name] for name in oracle.state()), state.obs["policy"]]))
    # Rounded, so that a constant equals itself.
    test = scipy.stats.ks_2samp(np.vstack(found).round(9), np.round(expected, 9))
    assert test.pvalue.min() * len(test.pvalue) > 1e-3

    if oracle.domain in ("ball-in-cup", "finger", "humanoid", "manipulator", "quadruped"):
        for i in range(BATCH):
            oracle.set_state(**{name: array[i] for name, array in drawn.items()})
            assert oracle.data.ncon == 0


def test_the_quadruped_starts_within_a_centimetre_of_the_floor():
    env, oracle = jaxenv.make("quadruped-walk"), Oracle("quadruped-walk")
    for qpos in np.array(jax.vmap(env.reset)(jax.random.split(KEY, 64)).physics.qpos):
        qpos[2] -= 0.01
        oracle.set_state(qpos, 0, 0, ())
        assert oracle.data.ncon > 0


def test_on_mjx_the_named_geoms_meet_only_planes():
    scene = jaxenv.make("quadruped-walk").mj_model
    for model, expected in (
        (scene, {"floor", "front_left_knee"}),
        (solver_model(scene), {"floor"}),
    ):
        torso = model.geom("torso")
        others = map(model.geom, ("floor", "front_left_knee"))
        meets = {
            x.name for x in others if x.contype & torso.conaffinity | x.conaffinity & torso.contype
        }
        assert meets == expected


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("hopper-hop", {"speed": 0}, "speed must be positive"),
        ("reacher-easy", {"target_radius": -1}, "must be positive"),
        ("cartpole-classic", {"fall_angle": -1}, "fall_angle must be positive"),
        ("walker-walk", {"speed": np.inf}, "speed must be finite"),
        ("finger-spin", {"hinge_damping": -5}, "hinge_damping must be above 0"),
        ("swimmer-swimmer6", {"links": 2}, "at least 3"),
    ],
)
def test_senseless_options_are_refused(name, options, message):
    with pytest.raises(ValueError, match=message):
        jaxenv.make(name, **options)


def test_a_scene_in_which_something_always_touches_is_refused():
    class Cluttered(jaxenv.tasks.FingerSpin):
        def scene(self):
            spec = super().scene()
            spec.worldbody.add_geom(name="rock", size=[0.1], pos=(0.2, 0, 0.4))
            return spec

    with pytest.raises(ValueError, match="'rock'"):
        jaxenv.make(Cluttered())


def test_classic_cartpole_pays_one_a_step_until_the_pole_falls():
    env = jaxenv.make("cartpole-classic")

    def balance(obs, key):
        return (obs["policy"] @ np.array([0.3, 0, 8, 0.5, 2]))[None]

    held = jaxenv.evaluate(env, balance, KEY, episodes=8)
    assert (held.mean_return, held.mean_length, held.termination_rate) == (500, 500, 0)
    for episode in jaxenv.record(env, jaxenv.random_policy(env), KEY, num_envs=8).episodes():
        tilt = np.abs(episode.qpos[:, 1])
        assert (episode.terminated, episode.episode_return) == (True, episode.length)
        assert tilt[0] <= 0.05
        assert tilt[:-1].max() <= 0.21 < tilt[-1]
