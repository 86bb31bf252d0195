"""The task contract over the whole registry, and proof that its checks can fail."""

import itertools

import jax
import jax.numpy as jnp
import pytest
from toys import Puck

import jaxenv
from jaxenv.core import layers, lifecycle
from jaxenv.testing import check_task

pytestmark = pytest.mark.usefixtures("quick_compiles")


QUICK = ("cartpole-swingup", "go2-joystick", "panda-lift", "reacher-easy", "walker-walk")


@pytest.mark.parametrize(
    "name",
    [x if x in QUICK else pytest.param(x, marks=pytest.mark.slow) for x in jaxenv.list_tasks()],
)
def test_every_task_keeps_the_contract(name):
    check_task(name, engines=["mujoco"])


@pytest.mark.slow
@pytest.mark.parametrize("name", jaxenv.list_tasks())
def test_every_task_keeps_the_contract_on_simd(name):
    check_task(name, engines=["simd"])


@pytest.mark.slow
def test_the_contract_holds_on_all_engines():
    """This compiles MJX three times, so test_mjx_models.py checks the other models with one."""
    check_task("cartpole-swingup")


def test_a_task_with_persistent_data_and_early_ends_keeps_the_contract(engine):
    check_task(Puck(lifetimes=(1, 12)), engines=[engine])


def test_transformed_envs_keep_the_contract():
    env = jaxenv.with_pixels(jaxenv.make(Puck(lifetimes=(3, 12))), width=8, height=8)
    check_task(jaxenv.repeat_action(jaxenv.stack_observations(env, 2), 3), engines=["mujoco"])


class SameStart(Puck):
    def begin(self, key, persistent):
        return super().begin(jax.random.key(0), persistent)


class NanReward(Puck):
    def reward_terms(self, before, now):
        return {"alive": jnp.log(now.joint_pos("x"))}


class HiddenCounter(Puck):
    calls = itertools.count()

    def reward_terms(self, before, now):
        return {"alive": float(next(self.calls))}


class BareMarker(Puck):
    def markers(self, buffers):
        return jaxenv.Marker.sphere((0, 0, 0), 0.1)


@pytest.mark.parametrize(
    ("task", "fault"),
    [
        (BareMarker(), "a list of Markers"),
        (SameStart(), "repeat their start"),
        (NanReward(), "diverged"),
        (HiddenCounter(), "state outside the State"),
    ],
)
def test_a_faulty_task_is_caught(task, fault):
    with pytest.raises(AssertionError, match=fault):
        check_task(task, engines=["mujoco"])


def test_a_reset_that_leaks_buffers_is_caught(monkeypatch):
    class Fresh(Puck):  # a class of its own, so that no cached trace is reused
        pass

    restart = layers.Layers.restart

    def leaky(self, task, state, where, keep=()):
        return restart(self, task, state, where, keep).replace(buffers=state.buffers)

    monkeypatch.setattr(layers.Layers, "restart", leaky)
    with pytest.raises(AssertionError, match=r"leaks into the new one's: buffers\."):
        check_task(Fresh(), engines=["mujoco"])


def test_terms_that_miss_the_reward_are_caught(monkeypatch):
    class Fresh(Puck):
        pass

    step = lifecycle.step
    monkeypatch.setattr(lifecycle, "step", lambda *a: (s := step(*a)).replace(reward=s.reward / 2))
    with pytest.raises(AssertionError, match="do not sum to the reward"):
        check_task(Fresh(), engines=["mujoco"])


@pytest.mark.slow
def test_a_host_callback_on_mjx_is_caught():
    class Calling(Puck):
        def reward_terms(self, before, now):
            x = now.joint_pos("x")
            return {"alive": jax.pure_callback(abs, x, x, vmap_method="expand_dims")}

    with pytest.raises(AssertionError, match="calls back to the host"):
        check_task(Calling(), engines=["mjx"])
