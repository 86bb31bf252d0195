"""Mirror maps against the physics, and networks that keep to them."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, QUIET, Puck, assert_same, batch_reset, slow, small

import jaxenv
from jaxenv import Mirror
from jaxenv.algorithms.symmetry import Symmetry
from jaxenv.robots import GO2
from jaxenv.robots.mirror import mirrors_of

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")


def mirrored(env, state):
    """The state's reflection in the world's x-z plane."""
    joints, feet = mirrors_of(robot := env.task.robot)
    qpos, qvel, buffers = state.physics.qpos, state.physics.qvel, state.buffers
    half = np.diff(np.array(robot.gait_offsets)[[0, feet.order[0]]])[0]
    buffers = buffers.replace(
        last_action=joints(buffers.last_action),
        air_time=feet(buffers.air_time),
        clock=buffers.clock.replace(phase=(buffers.clock.phase + half) % 1),
        command=buffers.command.replace(velocity=buffers.command.velocity * np.array([1, -1, -1])),
    )
    if hasattr(buffers, "goal"):
        buffers = buffers.replace(goal=buffers.goal * np.array([1, -1, -1]))
    root = qpos[:7] * np.array([1, -1, 1, 1, -1, 1, -1])
    qpos = jnp.hstack([root, robot.home + joints(qpos[7:] - robot.home)])
    qvel = jnp.hstack([qvel[:6] * np.array([1, -1, 1, -1, 1, -1]), joints(qvel[6:])])
    return env.set_state(state, qpos=qpos, qvel=qvel, buffers=buffers)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("go2-joystick", {"height_scan": True}),
        ("g1-joystick", {}),
        ("anymal-navigate", {}),
        pytest.param("go1-joystick", {}, marks=pytest.mark.slow),
    ],
)
def test_the_mirrored_action_takes_the_mirrored_robot_to_the_mirrored_observation(task, options):
    env = jaxenv.make(task, engine="mujoco", playback=True, **options)
    symmetry, state = Symmetry.of(env, ("policy", "critic")), env.reset(KEY)
    actions, errors, rewards = (
        np.random.default_rng(0).uniform(-0.5, 0.5, (12, env.action_size)),
        [],
        [],
    )
    for action in actions:
        twin = env.step(mirrored(env, state), symmetry.action(action))
        state = env.step(state, action)
        expected = symmetry.observation(state.obs)
        errors.append([np.abs(twin.obs[x] - expected[x]).max() for x in expected])
        rewards.append(abs(twin.reward - state.reward))
    assert np.abs(state.obs["policy"] - expected["policy"]).max() > 1
    assert np.median(errors) < 0.05  # in rad/s, for the most part
    # The Go1's masses are a little lopsided: all four calves are alike, and not mirrored.
    assert np.median(rewards) < (0.005 if task.startswith("go1") else 0.002)


def test_the_suites_humanoid_moves_as_its_mirror_image_does():
    env = jaxenv.make("humanoid-run", engine="mujoco")
    symmetry, state = Symmetry.of(env, "policy"), env.reset(KEY)
    joints = Mirror(*(x[:21] for x in dataclasses.astuple(env.task.mirrors()["policy"])))
    state = env.set_state(state, qpos=state.physics.qpos.at[7:].set(0))  # far from the hips' limits
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (30, env.action_size)):
        qpos, qvel = state.physics.qpos, state.physics.qvel
        qpos = jnp.hstack([qpos[:7] * np.array([1, -1, 1, 1, -1, 1, -1]), joints(qpos[7:])])
        qvel = jnp.hstack([qvel[:6] * np.array([1, -1, 1, -1, 1, -1]), joints(qvel[6:])])
        twin = env.step(env.set_state(state, qpos=qpos, qvel=qvel), symmetry.action(action))
        state = env.step(state, action)
        assert_same(twin.obs, symmetry.observation(state.obs), atol=0.01)
    assert state.obs["policy"][21] < 0.5  # the head: it has hit the floor


def test_the_scan_of_a_slope_across_the_robot_is_mirrored():
    env = jaxenv.make("go1-stairs", engine="mujoco", playback=True, terrain_level=4)
    state, part = env.reset(KEY), env.observation_layout["policy"]["height_scan"]

    def scan(heading):  # the stairs rise along x, and so to one side
        root = np.array([*state.physics.qpos[:3], np.cos(heading / 2), 0, 0, np.sin(heading / 2)])
        return env.set_state(state, qpos={"root": root + np.eye(7)[0] * 1.3}).obs["policy"][part]

    assert np.abs(scan(1.4) - scan(-1.4)).max() > 0.05
    assert_same(env.task.mirrors()["height_scan"](scan(1.4)), scan(-1.4), atol=0.01)


@pytest.mark.parametrize(
    ("name", "changes"),
    [("ppo", {}), ("sac", {}), ("ppo", {"recurrent": "lstm", "actor_obs": ("pixels", "policy")})],
)
def test_a_symmetric_agent_treats_mirror_images_alike(name, changes):
    feet = jaxenv.Observation(lambda now: now["foot_contacts"], mirror=mirrors_of(GO2).feet)
    env = jaxenv.make("go2-joystick", engine="mujoco", extra_observations={"feet": feet})
    env = jaxenv.stack_observations(env, 2, "policy")
    if changes:
        env = jaxenv.with_pixels(env, width=8, height=8, camera=jaxenv.Camera(eye=(-2, 0, 1)))
    algorithm, rng = small(name, symmetry=True, **changes).resolve(env)[0], np.random.default_rng(0)
    agent = jax.eval_shape(algorithm.create_agent, env, KEY)
    agent = jax.tree.map(
        lambda x: np.float32(
            rng.uniform(0.05, 0.3, x.shape) * rng.choice([-1, 1], x.shape) ** (x.ndim == 2)
        ),
        agent,
    )
    obs = {k: np.float32(rng.normal(size=x.shape)) for k, x in env.observation_spec.items()}
    symmetry, value = Symmetry.of(env, tuple(obs)), algorithm.value(agent)

    @jax.jit
    def results(obs):
        if not changes:
            return agent.policy(obs), value(obs)
        memory = agent.policy(obs, KEY, agent.policy.initial_memory)[1]
        return agent.policy(obs, KEY, memory)[0], value(obs)

    (action, worth), twin = results(obs), results(symmetry.observation(obs))
    assert np.abs(action - symmetry.action(action)).max() > 0.01
    assert_same(twin, (symmetry.action(action), worth), atol=1e-4)
    if name == "ppo":
        assert_same(symmetry.action.unsigned()(agent.policy.std), agent.policy.std)


class OneSided(Puck):
    """Starts right of the origin, and is paid for an action equal to x."""

    def begin(self, key, persistent):
        start = super().begin(key, persistent)
        return dataclasses.replace(start, qpos={"x": 0.1 + 80 * jnp.abs(start.qpos["x"])})

    def reward_terms(self, before, now):
        return {"guess": -((now.action[0] - before.joint_pos("x")) ** 2)}

    def terminated(self, now):
        return True

    def mirrors(self):
        return {"action": Mirror([-1]), "policy": Mirror([-1, -1, 1])}


@pytest.mark.parametrize("name", ["ppo", *slow("sac")])
def test_what_is_learned_on_one_side_serves_on_the_other_after_loading(name):
    env = jaxenv.make(OneSided())
    folder = jaxenv.train(env, small(name, symmetry=True), total_steps=40_000, **QUIET).folder
    obs = -batch_reset(env, 50).obs["policy"]
    actions = jaxenv.load_run(folder, env=env).policy({"policy": obs})
    assert np.abs(actions - obs[:, :1]).mean() < 0.06


def test_what_has_no_mirror_image_is_refused_by_name():
    def go2(**options):
        return jaxenv.make("go2-joystick", engine="mujoco", **options)

    hip, *rest = GO2.links[1:]
    bent = dataclasses.replace(hip, joint=dataclasses.replace(hip.joint, home=0.4))
    for env, message in [
        (jaxenv.make(Puck()), "Puck has no symmetry"),
        (go2(robot=dataclasses.replace(GO2, links=(GO2.links[0], bent, *rest))), "'FL_hip_joint'"),
        (go2(robot=dataclasses.replace(GO2, gait_offsets=(0, 0.25, 0.5, 0))), "gait of go2"),
        (go2(extra_observations={"up2": jaxenv.Observation(lambda now: now["up"])}), "'up2'"),
        (jaxenv.with_pixels(go2()), "camera in the plane y = 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxenv.train(env, jaxenv.PPO(symmetry=True))


@pytest.mark.parametrize(
    "arguments", [([1, 2],), ([1, 1], [0, 0]), ([1, -1], [1, 0]), ([1] * 3, [1, 2, 0])]
)
def test_a_mirror_undoes_itself_or_is_refused(arguments):
    with pytest.raises(ValueError, match="swaps pairs"):
        Mirror(*arguments)
