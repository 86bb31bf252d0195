"""The robots against figures that were computed from MuJoCo Menagerie's models, in one pose."""

import json
from pathlib import Path

import mujoco
import numpy as np
import pytest

from jaxenv import robots
from jaxenv.robots.scene import add_robot, build_scene

FIGURES = json.loads((Path(__file__).parent / "data" / "robot_figures.json").read_text())
ROBOTS = robots.ROBOTS.values()


@pytest.mark.parametrize("robot", ROBOTS, ids=repr)
def test_a_robot_has_the_real_ones_joints_feet_and_inertia(robot):
    model, real = build_scene(robot, 0.005).compile(), FIGURES[robot.name]
    assert [model.joint(joint).name for joint in model.actuator_trnid[:, 0]] == real["joints"]
    assert model.jnt_range[1:].tolist() == real["ranges"]
    assert model.actuator_forcerange[:, 1].tolist() == real["torque_limits"]

    model.dof_armature, data = 0, mujoco.MjData(model)
    data.qpos = [0, 0, 0, 1, 0, 0, 0, *robot.home + 0.4 * np.sin(1 + 2 * np.arange(model.nu))]
    mujoco.mj_forward(model, data)
    feet = [np.mean([data.geom(sphere).xpos for sphere in foot], axis=0) for foot in robot.feet]
    np.testing.assert_allclose(feet, real["feet"], atol=1e-4)
    matrix, velocity = np.zeros((model.nv, model.nv)), np.cos(np.arange(model.nv))
    for row, unit in zip(matrix, np.eye(model.nv), strict=True):
        mujoco.mj_mulM(model, data, row, unit)
    np.testing.assert_allclose(np.diag(matrix), real["mass_matrix_diagonal"], rtol=3e-3)
    assert velocity @ matrix @ velocity / 2 == pytest.approx(real["energy"], rel=1e-3)


@pytest.mark.parametrize("robot", ROBOTS, ids=repr)
def test_at_home_a_robot_just_touches_the_floor_with_its_feet(robot):
    model = build_scene(robot, 0.005).compile()
    data = mujoco.MjData(model)
    data.qpos[7:] = robot.home
    data.qpos[2] -= 0.001
    mujoco.mj_forward(model, data)
    assert {model.geom(geom).name for geom in data.contact.geom2} == set(robot.soles)
    assert data.contact.dist.min() > -0.004


@pytest.mark.parametrize("robot", [robots.PANDA, robots.RM65, robots.SHADOW_HAND], ids=repr)
def test_an_arm_or_hand_has_the_real_ones_joints_masses_and_fingertips(robot):
    spec, real = mujoco.MjSpec(), FIGURES[robot.name]
    add_robot(spec, robot, gripping=())
    model, count = spec.compile(), len(real["joints"])  # the real RM65 has no gripper
    assert [model.joint(joint).name for joint in range(count)] == real["joints"]
    assert model.jnt_range[:count].tolist() == real["ranges"]
    np.testing.assert_allclose(model.body_mass[1:][: len(real["masses"])], real["masses"], 1e-6)

    data, (low, high) = mujoco.MjData(model), model.jnt_range.T
    data.qpos = low + (high - low) * (0.5 + 0.4 * np.sin(1 + 2 * np.arange(model.nq)))
    mujoco.mj_kinematics(model, data)
    for link, point in real["points"].items():
        body = data.body(link)  # a point off all its axes shows its turn too
        found = body.xpos + body.xmat.reshape(3, 3) @ (0.01, 0.02, 0.1)
        np.testing.assert_allclose(found, point, atol=1e-5)
