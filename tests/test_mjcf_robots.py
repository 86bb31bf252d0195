"""Legged robots from MJCF files, against MuJoCo's own reading of those files."""

import dataclasses
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest

import jaxenv
from jaxenv.algorithms.presets import for_task
from jaxenv.robots import Leg, from_mjcf

EXAMPLE = Path(__file__).parent.parent / "docs" / "examples" / "barkour.py"
POGO = """
<mujoco><worldbody><body name="torso" pos="1 2 3"><freejoint/><geom size=".1"/>
  <body name="leg" pos="0 0 -.1" euler="0 10 0">
    <joint name="knee" pos="0 0 .05" axis="0 1 0" range="-45 45"/>
    <geom type="box" pos="0 0 -.2" size=".1 .05 .02"/>
  </body>
</body></worldbody><actuator><motor joint="knee" gear="10" ctrlrange="-2 2"/></actuator></mujoco>"""
LEG = Leg(foot="leg", knee="knee", flexion=0.5, gait_offset=0, soles=[(0, 0, -0.2, 0.02)])


def pogo(xml=POGO, **changes):
    Path("pogo.xml").write_text(xml)
    given = {"legs": [LEG], "home": {"knee": 0.2}, "servo": {"stiffness": 30, "servo_damping": 1}}
    return from_mjcf("pogo.xml", name="pogo", **given | changes)


@pytest.mark.parametrize("which", ["barkour", "pogo"])
def test_the_robot_moves_and_weighs_as_its_file_says(which):
    example = runpy.run_path(str(EXAMPLE))
    robot, path = (pogo(), "pogo.xml") if which == "pogo" else (example["BARKOUR"], None)
    theirs = mujoco.MjModel.from_xml_path(path or str(example["FOLDER"] / "barkour_v0_mjx.xml"))
    ours = jaxenv.make(jaxenv.tasks.Joystick(robot=robot)).mj_model
    qpos, found = np.random.default_rng(0).normal(size=ours.nq), []
    for model in (ours, theirs):
        data, mass = mujoco.MjData(model), np.zeros((model.nv, model.nv))
        data.qpos = qpos
        mujoco.mj_forward(model, data)
        for row, unit in zip(mass, np.eye(model.nv), strict=True):
            mujoco.mj_mulM(model, data, row, unit)
        found.append((data.xpos, mass, model.jnt_range, model.dof_damping))
    for pair in zip(*found, strict=True):
        np.testing.assert_allclose(*pair, atol=1e-9)

    data = mujoco.MjData(ours)
    data.qpos[7:] = robot.home
    mujoco.mj_kinematics(ours, data)
    assert min(data.geom(x).xpos[2] - ours.geom(x).size[0] for x in robot.soles) == pytest.approx(0)
    gains = {"pogo": (20, 30, 1), "barkour": (18, 35, 0.65)}[which]
    assert dataclasses.astuple(robot.joints[0].motor)[:3] == gains


def test_a_range_holds_only_where_the_joint_is_limited():
    robot = pogo(POGO.replace('range="-45', 'limited="false" range="-45'), home={"knee": 1.0})
    assert not jaxenv.make(jaxenv.tasks.Joystick(robot=robot)).mj_model.jnt_limited.any()
    with pytest.raises(ValueError, match="The home of 'knee', 1, is not in"):
        pogo(home={"knee": 1.0})


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compiles")
def test_the_barkour_gets_the_joystick_task_and_its_preset():
    task = runpy.run_path(str(EXAMPLE))["JOYSTICK"]
    assert for_task("ppo", task.name) == for_task("ppo", "any-joystick") != for_task("ppo", "any")
    jaxenv.testing.check_task(task, engines=["mujoco"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"servo": {}}, "no servo_damping or stiffness"),
        ({"home": "standing"}, "Unknown keyframe"),
        ({"home": {"knee": 3.1}}, "not below the base"),
        ({"legs": [dataclasses.replace(LEG, soles=())]}, "needs a colliding sphere"),
        ({"legs": [dataclasses.replace(LEG, knee="kne")]}, "Did you mean 'knee'"),
        ({"mobility": {"knee": 0}}, "mobility of 'knee' must be above 0"),
        ({"legs": []}, "must not be empty"),
        ({"xml": POGO.replace("<freejoint/>", "")}, "one free joint"),
        ({"xml": POGO.replace("range=", 'ref="5" range=', 1)}, "with ref 0"),
    ],
)
def test_what_cannot_be_described_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        pogo(**changes)
