"""Recurrent policies, and students that learn from teachers."""

import dataclasses
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, QUIET, Cue, assert_resumes_exactly, assert_same, slow, small

import jaxenv
from jaxenv.cli import main
from jaxenv.training import update

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")

FORGETFUL = -0.6  # no policy without memory does better on Cue; a perfect one gets 0


def recurrent(name="ppo", cell="gru", **changes):
    return small(name, recurrent=cell, memory_size=8, **changes)


def score(run):
    return jaxenv.evaluate(run.env, run.policy, KEY, episodes=256).mean_return


def hinted(obs, key):
    return obs["hint"]


@pytest.fixture
def env():
    return jaxenv.make(Cue())


@pytest.mark.parametrize("cell", [None, "gru", "lstm"])
@pytest.mark.slow
def test_ppo_recalls_a_cue_only_with_memory(cell, env):
    ppo = recurrent(cell=cell, discount=0.5) if cell else small("ppo", discount=0.5)
    run = jaxenv.train(env, ppo, total_steps=60_000, **QUIET)
    assert score(run) > -0.1 if cell else score(run) < FORGETFUL
    if cell:
        recorded = jaxenv.record(env, run.policy, KEY, num_envs=4).episodes()
        scores = jaxenv.evaluate(env, run.policy, KEY, episodes=4)
        assert_same(np.array([x.episode_return for x in recorded]), scores.returns, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("cell", ["lstm", *slow("gru")])
def test_an_update_sees_the_memories_that_a_loop_by_hand_has(cell, env):
    """Across two updates, with a memory that is blank at the start of each episode."""
    ppo = recurrent(cell=cell, learning_rate=1e-30).resolve(env)[0]
    learner = update.update(ppo, env, update.start(ppo, env, KEY), np.float32(0))[0]
    (policy, critic), envs = (learner.agent.policy, learner.agent.critic), learner.experience
    after, rollout, losses = jax.jit(ppo.update)(env, learner, 0.0)
    steps, memories, means = rollout.steps, (envs.memory, envs.critic_memory), []
    for t in range(ppo.unroll):
        obs = jax.tree.map(lambda x, t=t: x[t], steps.obs)
        mean, memory = policy(obs, None, memories[0])
        memories = memory, critic(obs, memories[1])[1]
        memories = jax.tree.map(lambda x, t=t: x * ~steps.done[t, :, None], memories)
        means.append(mean)
    assert steps.done.any(axis=0).all()
    assert min(np.abs(x).max() for x in (envs.memory, envs.critic_memory)) > 0.01
    assert_same((after.experience.memory, after.experience.critic_memory), memories, atol=1e-5)
    assert_same(policy.mean.unroll(steps.obs, envs.memory, steps.done)[0], np.array(means), 1e-6)
    assert np.abs(losses["kl"]).max() < 1e-7  # so each minibatch met its own envs' memories


def test_a_recurrent_run_resumes_exactly_and_asks_for_its_memory(env):
    run = assert_resumes_exactly(env, recurrent(), task=Cue())
    with pytest.raises(TypeError, match="initial_memory"):
        run.policy(env.reset(KEY).obs, KEY)


@pytest.mark.parametrize("how", ["memory", "history", "nothing"])
def test_a_student_learns_from_a_teacher_that_sees_more(how, env):
    seen = jaxenv.stack_observations(env, 6, "policy") if how == "history" else env
    student = (recurrent if how == "memory" else small)("distill", teacher=hinted)
    run = jaxenv.train(seen, student, total_steps=30_000, **QUIET)
    assert score(run) < FORGETFUL if how == "nothing" else score(run) > -0.05


def test_a_student_is_taught_in_its_own_states():
    class Drift(Cue):
        mass: float = 0.1

    env, far = jaxenv.make(Drift(spread=0.01)), []

    def teacher(state, key):
        jax.debug.callback(lambda x: far.append(abs(x)), state.physics.qpos[0])
        return jnp.zeros(1)

    distill = small("distill", teacher=jaxenv.state_policy(teacher), action_std=1.0)
    jaxenv.train(env, distill, total_steps=512, **QUIET)
    assert max(far) > 0.5  # the teacher would have stayed within 0.01


@pytest.mark.slow
def test_a_student_learns_from_pixels_beside_a_vector(env):
    camera = jaxenv.Camera(eye=(0, -3, 0), fovy=9)
    seen = jaxenv.with_pixels(env, width=30, height=6, camera=camera)
    student = small("distill", teacher=hinted, actor_obs=("pixels", "policy"), learning_rate=2e-3)
    assert score(jaxenv.train(seen, student, total_steps=30_000, **QUIET)) > -0.1


@pytest.mark.slow
def test_a_run_keeps_its_teacher_which_sees_through_its_own_task(env):
    class Shown(Cue):
        def observe(self, now, key):
            return now.joint_pos("x")[None]

    teacher = jaxenv.train(
        jaxenv.make(Shown()), small("ppo", discount=0.5), total_steps=30_000, **QUIET
    )
    student = recurrent("distill", teacher=teacher)
    run = jaxenv.train(env, student, total_steps=30_000, out="run", **QUIET)
    assert score(run) > -0.1
    other = jaxenv.train(teacher.env, small("ppo", discount=0.5), total_steps=512, **QUIET)
    for wrong in (other, other.policy):
        with pytest.raises(ValueError, match="another teacher"):
            jaxenv.resume("run", env=env, algorithm=jaxenv.Distill(teacher=wrong))
    given = {"env": env, "algorithm": jaxenv.Distill(teacher=teacher), "progress": False}
    assert jaxenv.resume("run", total_steps=31_000, **given).step > run.step


@pytest.mark.slow
def test_the_command_distils_a_run_that_is_then_deleted_and_ppo_goes_on_from_the_student():
    env = jaxenv.make("cartpole-classic")
    shutil.copytree(Path(__file__).parent / "data" / "run-v1", "teacher")
    flags = ["--algorithm", "distill", "--set", "algorithm.teacher=teacher", "--steps", "1e5"]
    assert (
        main(["train", "cartpole-classic", *flags, "--out", "run", "--set=eval_video=false"]) == 0
    )
    shutil.rmtree("teacher")
    student = jaxenv.resume(Path("run").rename("moved"), total_steps=110_000, progress=False)
    assert score(student) > 480
    config = Path("moved").rename("again") / "config.json"
    assert main(["train", "--config", str(config), "--steps", "1", "--out", "rerun"]) == 0
    other = ["--set", "algorithm.teacher=elsewhere/teacher"]
    assert main(["train", "--config", str(config), *other]) == 1  # and not with the copy
    tuned = jaxenv.train(
        env, jaxenv.PPO(learning_rate=1e-30), start_from=student, total_steps=1, **QUIET
    )
    assert_same(tuned.policy.mean.params, student.policy.mean.params)


def test_a_teacher_whose_actions_or_observations_mean_something_else_is_refused():
    teacher = jaxenv.Distill(teacher=jaxenv.load_pretrained("go1-stairs", engine="mujoco"))
    for task, options, message in [
        ("go1-joystick", {}, "teacher's action scale"),
        ("go1-joystick", {"action_scale": 0.8}, r"teacher reads obs\['policy'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            jaxenv.train(jaxenv.make(task, engine="mujoco", **options), teacher, out="run")
    with pytest.raises(TypeError, match="needs a teacher"):
        jaxenv.train(jaxenv.make(Cue()), jaxenv.Distill())
    assert not Path("run").exists()


@pytest.mark.slow
def test_a_student_may_have_more_sensors_than_its_teacher_but_no_other_camera(env):
    place = jaxenv.Observation(
        lambda now: now["at"], {"at": jaxenv.Reading("framepos", body="puck")}
    )
    teacher = jaxenv.train(env, small("ppo"), total_steps=1, **QUIET)
    richer = env.replace(extra_observations={"at": place})
    assert jaxenv.train(richer, small("distill", teacher=teacher), total_steps=1, **QUIET).step

    front, top = (jaxenv.with_pixels(env, width=4, height=4, camera=x) for x in ("front", "top"))
    sighted = dataclasses.replace(
        teacher, env=front, policy=lambda obs, key: obs["pixels"][0, 0, :1]
    )
    with pytest.raises(ValueError, match=r"teacher reads obs\['pixels'\]"):
        jaxenv.train(top, small("distill", teacher=sighted))
