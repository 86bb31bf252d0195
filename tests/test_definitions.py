"""Files from before a task's definition changed open with the definition that they had."""

import io
import json
from pathlib import Path

import pytest
from toys import KEY, assert_same

import jaxenv
from jaxenv.storage.definitions import earlier_options
from jaxenv.training import env_config, run_config

pytestmark = [pytest.mark.usefixtures("quick_compiles"), pytest.mark.slow]


@pytest.mark.parametrize("task", ["g1-joystick", "g1-track", "panda-lift"])
def test_a_first_config_gives_its_own_observations_and_reward_terms(task):
    path = Path(__file__).parent / "data" / f"config-v1-{task}.json"
    stored, config = json.loads(path.read_text()), run_config.read_file(path)
    env = env_config.env_of_run(config, None, None, "mujoco")
    assert dict(env.task.weights) == stored["options"]["weights"]
    assert env.task.weights.keys() < jaxenv.make(task).task.weights.keys()
    assert (config["algorithm"]["symmetry"], config["algorithm"]["max_episode_steps"]) == (False, 0)


def test_an_earlier_snapshot_is_refused_with_the_options_that_open_it():
    today, file = jaxenv.make("g1-track", engine="mujoco"), io.BytesIO()
    earlier = today.replace(**earlier_options(vars(today.task)))
    jaxenv.save_state(file, earlier, state := earlier.reset(KEY))
    with pytest.raises(ValueError, match="'odometry': False"):
        jaxenv.load_state(io.BytesIO(file.getvalue()), today)
    assert_same(jaxenv.load_state(io.BytesIO(file.getvalue()), earlier), state)


@pytest.mark.parametrize("task", ["panda-cabinet", "rm65-peg", "shadow-reorient"])
def test_the_earlier_options_leave_out_the_newer_terms(task):
    today = jaxenv.make(task, engine="mujoco")
    earlier = jaxenv.make(task, engine="mujoco", **earlier_options(vars(today.task)))
    assert today.task.weights.keys() - earlier.task.weights.keys() in ({"squeeze"}, {"homing"})


def test_weights_may_be_annotated_as_a_plain_dict():
    class Heavy(jaxenv.tasks.Reach):
        weights: dict = {"reach": 3.0}  # noqa: RUF012

    env = jaxenv.make(Heavy(robot="panda"), engine="mujoco")
    assert env.reset(KEY).obs["policy"].size == env.observation_spec["policy"].size
