"""Arms from model files, against MuJoCo's own reading of those files."""

from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from toys import KEY

import jaxenv
from jaxenv._util.quaternions import to_matrix
from jaxenv.robots import arm_from_mjcf
from jaxenv.tasks import Bounce, Cabinet, Lift, Reach
from jaxenv.tasks.manipulation.kinematics import tool_frame

pytestmark = pytest.mark.usefixtures("quick_compiles")

FINGERS = "".join(
    f"""<body name="{name}" pos=".05 0 0"><joint name="{name}" type="slide" axis="0 {side} 0"
    range="0 .035" damping="5"/><geom type="box" size=".025 .004 .008" pos=".025 {0.004 * side} 0"/>
    </body>"""
    for name, side in (("left", 1), ("right", -1))
)
# Its gripper is a tendon's servo with controls from 0 to 255, and its wrist a torque motor.
ARM = f"""<mujoco><option integrator="implicitfast" timestep=".004"/>
<default><joint axis="0 1 0" armature=".02" range="-150 150"/><position kp="300" kv="10"/></default>
<worldbody><body name="base" pos=".1 0 0"><geom size=".03"/>
<body pos="0 0 .12"><joint name="pan" axis="0 0 1"/><geom size=".02"/>
<body><joint name="shoulder" ref="-20"/><geom type="capsule" fromto="0 0 0 .22 0 0" size=".015"/>
<body pos=".22 0 0"><joint name="elbow"/><geom type="capsule" fromto="0 0 0 .2 0 0" size=".015"/>
<body pos=".21 0 0"><joint name="wrist" pos=".01 0 0"/><geom size=".01"/>
<body name="palm" pos=".03 0 0"><joint name="roll" axis="-1 0 0"/><geom pos=".03 0 0" size=".012"/>
{FINGERS}</body></body></body></body></body></body></worldbody>
<contact><exclude body1="left" body2="right"/></contact>
<tendon><fixed name="grip"><joint joint="left" coef=".5"/><joint joint="right" coef=".5"/>
</fixed></tendon>
<equality><joint joint1="left" joint2="right"/></equality>
<actuator><general tendon="grip" gainprm=".137" biastype="affine" biasprm="0 -1000 -10"
  ctrlrange="0 255"/>
<position joint="pan"/><position joint="shoulder"/><position joint="elbow"/>
<position joint="wrist"/>
<motor joint="roll" ctrlrange="-3 3"/></actuator></mujoco>"""


def read(xml=ARM, **changes):
    Path("arm.xml").write_text(xml)
    return arm_from_mjcf("arm.xml", name="arm", **{"fingers": ("left", "right")} | changes)


@pytest.fixture(scope="module")
def arm(tmp_path_factory):
    (path := tmp_path_factory.mktemp("arm") / "arm.xml").write_text(ARM)
    return arm_from_mjcf(path, name="arm", fingers=("left", "right"))


def test_the_tool_lies_between_the_fingers_wherever_the_arm_is(arm):
    assert arm.size == pytest.approx((0.22 + 0.21 + 0.03 + 0.1) / 0.95, abs=0.005)
    model = mujoco.MjModel.from_xml_string(ARM)
    data = mujoco.MjData(model)
    for angles in (arm.home[:5], *np.random.default_rng(0).uniform(-2, 2, (2, 5))):
        data.qpos[:5] = angles
        mujoco.mj_kinematics(model, data)
        place, quat, _ = tool_frame(arm, angles)
        along, across, _ = data.body("palm").xmat.reshape(3, 3).T
        tip = data.body("palm").xpos + (0.1 - arm.gripper.cube / 4) * along
        np.testing.assert_allclose(place, tip, atol=1e-4)
        np.testing.assert_allclose(to_matrix(quat)[:, 1:], np.c_[-across, along], atol=1e-4)
    assert to_matrix(tool_frame(arm, arm.home[:5])[1])[2, 2] < -0.99
    assert to_matrix(tool_frame(arm, np.array(arm.level))[1])[0, 2] > 0.99


def test_a_turned_hand_and_a_table_leave_the_gripper_and_the_tasks_as_they_are(arm):
    turned = read(ARM.replace(FINGERS, f'<body euler="45 0 0">{FINGERS}</body>'))
    table = '<geom type="box" size="1 1 .35" pos="0 0 .35"/><body name="base" pos=".1 0 .7">'
    raised = read(ARM.replace('<body name="base" pos=".1 0 0">', table))
    for other in (turned, raised):
        assert (other.size, other.gripper.cube) == pytest.approx((arm.size, arm.gripper.cube))
        place = tool_frame(other, other.home[:5])[0]
        np.testing.assert_allclose(place, tool_frame(arm, arm.home[:5])[0], atol=0.005)


def test_another_arms_task_is_refitted_to_it_or_refuses_it(arm):
    refitted = jaxenv.make("panda-cabinet", robot=arm, engine="mujoco").task
    assert refitted == Cabinet(name="panda-cabinet", robot=arm)
    with pytest.raises(ValueError, match="nearer handle_position"):
        jaxenv.make("rm65-cabinet", robot=read(ARM.replace(".22 0 0", ".1 0 0")))


def test_it_holds_still_without_sagging_and_lifts_its_cube(arm):
    env = jaxenv.make(
        Lift(robot=arm), actions="tool", playback=True, episode_length=300, engine="mujoco"
    )
    step, layout = jax.jit(env.step), env.observation_layout["policy"]
    state = start = env.reset(KEY)

    def drive(state, part, grip, steps, above=0.0):
        for _ in range(steps):
            seen = {name: np.asarray(state.obs["policy"][x]) for name, x in layout.items()}
            move = 25 * (seen[part] + (0, 0, above)) if part else np.zeros(3)
            skew = np.sin(
                4 * (np.arctan2(*seen["cube_x"][1::-1]) - np.arctan2(*seen["tool_across"][1::-1]))
            )
            turn = 4 * np.cross(seen["tool_along"], (0, 0, -1)) + (0, 0, skew * (grip > 0))
            state = step(state, np.clip([*move, *turn * bool(part), grip], -1, 1))
        return state

    state = drive(state, None, 0, 50)
    np.testing.assert_allclose(state.physics.qpos[:5], start.physics.qpos[:5], atol=0.01)
    state = drive(drive(state, "to_grip", 1, 50, above=0.05), "to_grip", 1, 30)
    assert not state.metrics["held"]
    assert drive(drive(state, "to_grip", -1, 15), "to_goal", -1, 70).metrics["success"]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Reach, Cabinet])
def test_its_tasks_are_scaled_to_it_and_keep_the_contract(arm, kind):
    task = kind(robot=arm)
    farthest = task.ahead[1] if kind is Reach else task.handle_position[0]
    assert 0.6 < (farthest - 0.1) / (0.95 * arm.size) < 0.8
    jaxenv.testing.check_task(task, engines=["mujoco"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fingers": ("left", "rite")}, "Did you mean 'right'"),
        ({"fingers": ("left", "left")}, "two bodies"),
        ({"fingers": ("left", "base")}, "an actuator on each joint"),
        ({"xml": ARM.replace('ctrlrange="0 255"', "")}, "servo with a ctrlrange"),
        ({"xml": ARM.replace('ctrlrange="0 255"', 'ctrlrange="200 255"')}, "cannot grasp"),
        ({"xml": ARM.replace('pos=".1 0 0"', 'pos=".1 0 .9"')}, "above the floor"),
        ({"simplify": "feet_only"}, "Unknown simplification"),
    ],
)
def test_what_cannot_be_used_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        read(**changes)


def test_a_task_for_other_robots_refuses_it(arm):
    with pytest.raises(ValueError, match="needs a built-in arm"):
        jaxenv.make(Bounce(robot=arm))
    with pytest.raises(TypeError, match="needs a legged robot"):
        jaxenv.make("go2-joystick", robot=arm)
