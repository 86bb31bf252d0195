"""Extra observations, and the layout that names every part."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import KEY, Cue, Puck, assert_same

import jaxenv
from jaxenv import Observation, Reading
from jaxenv.tasks import Joystick, RobotTask
from jaxenv.training.env_config import describe

pytestmark = pytest.mark.usefixtures("quick_compiles", "no_curves")


@pytest.mark.parametrize("name", jaxenv.list_tasks())
def test_a_robots_layout_names_all_of_each_entry(name):
    env = jaxenv.make(name, engine="mujoco")
    layout = env.observation_layout
    assert layout.keys() == env.observation_spec.keys()
    for entry, spec in env.observation_spec.items() if isinstance(env.task, RobotTask) else ():
        places = [i for part in layout[entry].values() for i in range(part.start, part.stop)]
        assert places == list(range(spec.size))


def test_foot_contacts_join_the_go2s_observation_its_stack_and_its_export():
    feet = Observation(lambda now: now["foot_contacts"] > 0)
    plain = jaxenv.make("go2-joystick", engine="mujoco", playback=True)
    env = jaxenv.stack_observations(
        plain.replace(extra_observations={"foot_contacts": feet}), 3, "policy"
    )
    state, layout = env.reset(KEY), env.observation_layout
    for _ in range(15):
        state = env.step(state, np.linspace(-0.4, 0.4, 12))
    touching = np.array(state.physics.reading("foot_contacts") > 0)
    assert touching.any()
    assert (state.obs["policy"].size, state.obs["critic"].size) == (
        3 * 51,
        plain.observation_spec["critic"].size + 4,
    )
    for entry in ("policy", "critic"):
        assert_same(state.obs[entry][layout[entry]["foot_contacts"]], touching)
        assert_same(state.obs[entry][layout[entry]["last_action"]], state.action)
        assert_same(state.obs[entry][layout[entry]["command"]], state.buffers.command.velocity)

    jaxenv.export(lambda obs, key: obs["policy"][:12], "out", env=env)
    table = json.loads(Path("out/manifest.json").read_text())["observation"]
    assert table["layout"][-1] == {"name": "foot_contacts", "start": 47, "size": 4}
    assert table["transforms"] == [
        {"name": "stack_observations", "count": 3, "entries": ["policy"]}
    ]


def test_an_extra_observation_brings_its_reading_and_may_make_an_entry():
    place = Observation(lambda now: now["at"], {"at": Reading("framepos", body="puck")}, "place")
    count = Observation(lambda now: now.steps)
    env = jaxenv.make(
        Puck(spread=1.0, extra_observations={"z": count}),
        extra_observations={"at": place, "a": count},
    )
    state = env.step(env.reset(KEY), np.ones(1))
    assert_same(state.obs["place"], np.array([state.physics.qpos[0], 0, 0]), atol=1e-6)
    assert env.observation_layout == {
        "policy": {"a": slice(3, 4), "z": slice(4, 5)},
        "place": {"at": slice(0, 3)},
    }
    assert_same(state.obs["policy"][2:], np.ones(3))


def test_a_subclass_extends_a_robots_task_through_public_hooks():
    class Sighted(Joystick):
        def observation_parts(self, now):
            return super().observation_parts(now) | {"feet": self.foot_contacts(now)}

        def privileged_parts(self, now):
            return super().privileged_parts(now) | {"place": now.joint_pos("root")[:2]}

    env = jaxenv.make(Sighted(robot="go2"), engine="mujoco", noise={"feet": 0.1})
    state, layout = env.reset(KEY), env.observation_layout
    assert 0 < np.abs(state.obs["policy"][layout["policy"]["feet"]]).max() <= 0.1
    assert_same(state.obs["critic"][layout["critic"]["place"]], state.physics.qpos[:2])


def test_only_the_chosen_entries_are_stacked():
    env = jaxenv.autoreset(jaxenv.make(Cue()))
    stacked = jaxenv.stack_observations(env, 2, ["policy"])
    plain, found = (
        jaxenv.rollout(x, jaxenv.random_policy(x), KEY, num_steps=12)[1] for x in (env, stacked)
    )
    newest = plain.obs["policy"]
    older = jnp.where(plain.episode_steps[..., None] == 1, newest, jnp.roll(newest, 1, axis=0))
    assert_same(found.obs, plain.obs.copy({"policy": jnp.dstack([older, newest])}))


def test_a_run_with_an_extra_observation_says_that_it_needs_it():
    def speed(now):
        return now.physics.qvel

    env = jaxenv.make("cartpole-classic", extra_observations={"speed": Observation(speed)})
    (needed,) = describe(env)["needs_code"]
    assert needed.startswith("the observation test_observations.py:")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxenv.make(Puck(), extra_observations={"a": jax.nn.relu}), "jaxenv.Observation"),
        (lambda: Observation(3), r"function\(now\)"),
        (lambda: Observation(len, entries=()), "must name an entry"),
        (lambda: jaxenv.stack_observations(jaxenv.make(Cue()), 2, "hnt"), "Did you mean 'hint'"),
        (
            lambda: jaxenv.make(
                "go2-joystick", extra_observations={"up": Observation(lambda now: 0)}
            ),
            "observes 'up' already",
        ),
    ],
)
def test_a_mistake_is_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()
