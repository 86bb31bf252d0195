"""Legged robots from model files, against MuJoCo's own reading of those files."""

import dataclasses
import runpy
from pathlib import Path

import mujoco
import numpy as np
import pytest
from toys import KEY

import jaxenv
from jaxenv.algorithms.presets import name_for
from jaxenv.cli import main
from jaxenv.core.assembly import declared_weights
from jaxenv.robots import Leg, from_mjcf, menagerie
from jaxenv.robots.mirror import mirrors_of
from jaxenv.tasks import Joystick

pytestmark = pytest.mark.usefixtures("quick_compiles")

EXAMPLE = Path(__file__).parent.parent / "docs" / "examples" / "barkour.py"
POGO = """
<mujoco><worldbody><body name="torso" pos="1 2 3"><freejoint/><geom size=".1"/>
  <body name="leg" pos="0 0 -.1" euler="0 10 0">
    <joint name="knee" pos="0 0 .05" axis="0 1 0" range="-45 45"/>
    <geom type="box" pos="0 0 -.2" size=".1 .05 .02"/>
  </body>
</body></worldbody><actuator><motor joint="knee" gear="10" ctrlrange="-2 2"/></actuator></mujoco>"""
SPARE = '<body><joint name="spare"/><geom size=".1"/></body>'
LEG = Leg(foot="leg", knee="knee", flexion=0.5, gait_offset=0, soles=[(0, 0, -0.2, 0.02)])

CORNERS = {"fl": "0.2 0.1", "fr": "0.2 -0.1", "hl": "-0.2 0.1", "hr": "-0.2 -0.1"}
LEGS = "".join(
    f"""<body pos="{place} 0"><joint name="{leg}_hip"/><geom fromto="0 0 0 0 0 -.18"/>
    <body name="{leg}" pos="0 0 -.18"><joint name="{leg}_knee" range="-150 -10" stiffness="1"/>
    <geom type="cylinder" fromto="0 0 0 0 0 -.12"/>
    <geom name="{leg}" type="sphere" pos="0 0 -.18" size=".025"/></body></body>"""
    for leg, place in CORNERS.items()
)
# Not in the joints' order; a hip's control is geared and in units of its own.
SERVOS = "".join(
    f"""<position joint="{leg}_knee" kp="500" kv="40" armature=".02" timeconst=".01"/>
    <general name="{leg}" joint="{leg}_hip" gear="-2" gainprm="50" biastype="affine"
      biasprm="5 -25 -1" ctrlrange="-3 3"/>"""
    for leg in reversed(CORNERS)
)
DOG = f"""<mujoco><compiler boundinertia=".001"/>
<option timestep=".004" integrator="implicitfast" cone="elliptic" impratio="10"/>
<default><joint axis="0 1 0" frictionloss=".2"/>
  <geom type="capsule" size=".015" friction=".6" contype="2" conaffinity="2"/></default>
<worldbody><geom name="ground" type="plane" size="5 5 1" solref=".01 1" priority="1"/>
<body name="trunk" pos="0 0 .4"><freejoint/><geom type="box" size=".22 .06 .04"/>
  <site name="imu" euler="90 0 0"/>{LEGS}
  <body pos="-.3 0 0"><joint name="tail" damping=".01"/><geom fromto="0 0 0 -.1 0 0"/>
  <body pos="-.1 0 0"><joint name="tip"/><geom fromto="0 0 0 -.1 0 0"/></body></body>
</body></worldbody>
<contact><pair geom1="ground" geom2="fl" condim="4" friction="2 2 .01"/></contact>
<tendon><fixed name="t" stiffness="2"><joint joint="tail" coef="1"/></fixed></tendon>
<equality><joint joint1="tip" joint2="tail"/></equality>
<sensor><gyro name="up" site="imu"/></sensor><actuator>{SERVOS}</actuator></mujoco>"""


def pogo(xml=POGO, **changes):
    Path("pogo.xml").write_text(xml)
    given = {"legs": [LEG], "home": {"knee": 0.2}, "servo": {"stiffness": 30, "servo_damping": 1}}
    return from_mjcf("pogo.xml", name="pogo", **given | changes)


def dog(**changes):
    Path("dog.xml").write_text(DOG)
    given = {"legs": list(CORNERS), "home": {"*_hip": 0.6, "*_knee": -1.2, "t*": 0.1}}
    return from_mjcf("dog.xml", name="dog", **given | changes)


def biped(**changes):
    """A URDF, with no actuators and no free joint."""

    def link(name, mass, size, z):
        place, big = f'<origin xyz="0 0 {z}"/>', mass / 80
        inertia = f'<inertia ixx="{big}" iyy="{big}" izz="{big / 2}" ixy="0" ixz="0" iyz="0"/>'
        return f"""<link name="{name}"><inertial>{place}<mass value="{mass}"/>{inertia}</inertial>
        <collision>{place}<geometry><box size="{size}"/></geometry></collision></link>"""

    def joint(child, parent, xyz, effort, low=-1.5):
        return f"""<joint name="{child}" type="revolute"><parent link="{parent}"/>
        <child link="{child}"/><origin xyz="{xyz}"/><axis xyz="0 1 0"/>
        <limit lower="{low}" upper="2" effort="{effort}" velocity="9"/></joint>"""

    parts = [link("pelvis", 12, ".15 .15 .3", 0.2)]
    for side, y in (("l", 0.1), ("r", -0.1)):
        parts += [link(side + x, 2, ".05 .05 .25", -0.2) for x in ("hip", "knee", "arm")]
        parts += [link(f"{side}foot", 1, ".2 .08 .02", -0.04)]
        parts += [
            joint(f"{side}hip", "pelvis", f"0 {y} 0", 200),
            joint(f"{side}knee", f"{side}hip", "0 0 -.4", 300, low=0),
            joint(f"{side}foot", f"{side}knee", "0 0 -.4", 60),
            joint(f"{side}arm", "pelvis", f"0 {2 * y} .4", 18),
        ]
    Path("biped.urdf").write_text(f'<robot name="biped">{"".join(parts)}</robot>')
    home = {"?hip": -0.2, "?knee": 0.4, "?foot": -0.2}
    return from_mjcf("biped.urdf", name="biped", legs=["rfoot", "lfoot"], home=home, **changes)


@pytest.mark.parametrize("engine", ["mujoco", pytest.param("simd", marks=pytest.mark.slow)])
def test_the_task_steps_the_file_as_plain_mujoco_does(engine, x64):
    robot = dog(simplify=() if engine == "mujoco" else "no_self_collisions")
    env = jaxenv.make(Joystick(robot=robot), playback=True, engine=engine)
    state, model = env.reset(KEY), mujoco.MjModel.from_xml_string(DOG)
    assert (env.task.timestep, env.task.substeps) == (0.004, 5)
    assert state.physics.qpos[-2:].tolist() == [0.1, 0.1]

    def controls(angles):
        hips, knees = angles.reshape(4, 2)[::-1].T
        return np.c_[knees, (25 * -2 * hips - 5) / 50].ravel()

    data = mujoco.MjData(model)
    data.qpos, data.qvel = state.physics.qpos, state.physics.qvel
    data.act, contacts = data.qpos[8:15:2][::-1], 0
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (25, 8)):
        state, data.ctrl = env.step(state, action), controls(robot.home + 0.6 * action)
        mujoco.mj_step(model, data, 5)
        contacts += data.ncon
    assert contacts
    assert not state.done
    np.testing.assert_allclose(state.physics.qpos, data.qpos, atol=1e-5)


def test_added_soles_and_frames_take_no_shape_or_pose_from_the_bodys_class():
    own = '<default><default class="c"><geom type="capsule" fromto="0 0 0 0 0 .1"/>'
    own += '<site pos="1 0 0" euler="90 0 0"/></default></default><worldbody>'
    xml = POGO.replace("<geom ", '<geom class="main" ').replace("<worldbody>", own)
    xml = xml.replace('name="torso"', 'name="torso" childclass="c"')
    found, expected = (Joystick(robot=pogo(x)).scene().compile() for x in (xml, POGO))
    for field in ("geom_type", "geom_pos", "geom_size", "site_pos", "site_quat"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field), field)


def test_terrain_meets_the_robot_as_the_files_floor_does():
    task = Joystick(robot=dog(), terrain="stairs", terrain_heights=(0.05,))
    model = task.scene().compile()
    ground = model.geom_bodyid == 0
    assert ground.sum() == model.npair == 9
    assert {*model.geom_solref[ground, 0], *model.pair_friction[:, 0]} == {0.01, 2}


def test_a_robots_build_gives_its_gait_gains_and_preset():
    trotter, walker = Joystick(robot=dog()), Joystick(robot=biped())
    assert [knee.name for knee in trotter.robot.knees] == [f"{x}_knee" for x in CORNERS]
    assert trotter.robot.gait_offsets == (0, 0.5, 0.5, 0)
    # Two links of 18 cm, bent by 1.2 rad, are 22% shorter when bent by 1.74.
    assert trotter.robot.knees[0].flexion == pytest.approx(-0.55, abs=0.01)
    assert walker.robot.height == pytest.approx(0.8 * np.cos(0.2) + 0.05, abs=1e-3)
    assert (name_for(trotter), name_for(walker)) == ("go2-joystick", "biped-joystick")
    assert (walker.fall_height, walker.weights["gait"], trotter.fall_height) == (0.65, 2.5, 0.3)
    joints = {joint.name: joint for joint in walker.robot.joints}
    assert [joints[x].motor.stiffness for x in ("lknee", "larm")] == pytest.approx([390, 23.4])
    assert joints["larm"].swing == -joints["rarm"].swing > 0
    env = jaxenv.make(walker, playback=True, engine="mujoco")
    state = env.reset(KEY)
    for _ in range(20):
        state = env.step(state, np.zeros(8))
    assert not state.done
    assert state.physics.qpos[2] > 0.8


def test_options_that_are_given_win_over_those_that_fit():
    class Brisk(Joystick):
        gait_frequency = 3.0

    robot = biped(servo={"stiffness": {"*": 50, "?knee": 120}})
    assert sorted({joint.motor.stiffness for joint in robot.joints}) == [50, 120]
    task = Brisk(robot=robot, fall_height=0.5, weights={"gait": 1.0})
    assert (task.gait_frequency, task.fall_height, task.fall_tilt) == (3, 0.5, 0.8)
    assert (task.weights["gait"], task.weights["alive"]) == (1, 1.5)
    swapped = jaxenv.make("go2-joystick", robot=robot, fall_tilt=0.7, engine="mujoco").task
    assert (swapped.timestep, swapped.fall_height, swapped.fall_tilt) == (0.002, 0.65, 0.7)
    with pytest.raises(ValueError, match="unstable at a timestep"):
        jaxenv.make(task, timestep=0.05)


def test_a_change_of_robot_or_timestep_refits_only_what_was_not_chosen():
    class Brisk(Joystick):
        gait_frequency = 3.0

    walker, trotter, own = biped(), dog(), {"fall_tilt": 0.7, "weights": {"gait": 1.0}}
    for first, second in ((walker, trotter), (trotter, walker), (jaxenv.robots.GO2, walker)):
        tasks = Brisk(robot=first, **own).replace(robot=second), Brisk(robot=second, **own)
        changed, expected = (x.replace(weights=declared_weights(x)) for x in tasks)
        assert changed == expected
    assert Joystick(robot=trotter).replace(timestep=0.002).substeps == 10
    assert Joystick(robot=trotter, timestep=0.002).substeps == 10


def test_a_robot_that_needs_short_steps_has_its_mirror():
    robot = biped()
    assert mirrors_of(robot).joints(np.arange(8.0)).tolist() == [4, 5, 6, 7, 0, 1, 2, 3]


def test_listed_soles_toes_and_uneven_limits_are_as_in_the_file():
    toe = '<body pos=".1 0 -.2"><joint name="toe" stiffness="5"/><geom size=".02"/></body>'
    xml = POGO.replace('size=".1 .05 .02"/>', f'size=".1 .05 .02" friction="1.7"/>{toe}')
    robot = pogo(xml.replace('ctrlrange="-2 2"', 'ctrlrange="-1 2"'))
    model = Joystick(robot=robot).scene().compile()
    assert [model.geom(x).bodyid for x in robot.fall_shapes] == [model.body("torso").id]
    sole = (model.geom_bodyid == model.body("leg").id) & (model.geom_contype > 0)
    assert model.geom_friction[sole, 0].tolist() == [1.7]
    assert (model.actuator_gear[0, 0] * model.actuator_forcerange[0]).tolist() == [-10, 20]


@pytest.mark.parametrize(
    ("simplify", "touching"),
    [
        ((), {"BOX", "CAPSULE", "CYLINDER", "SPHERE"}),
        ("primitives", {"BOX", "CAPSULE", "SPHERE"}),
        ("feet_only", {"SPHERE"}),
    ],
)
def test_a_simplification_changes_contacts_and_not_inertias(simplify, touching):
    model, plain = (
        Joystick(robot=dog(simplify=simplify)).scene().compile(),
        mujoco.MjModel.from_xml_string(DOG),
    )
    np.testing.assert_allclose(model.body_inertia, plain.body_inertia)
    data = mujoco.MjData(model)
    data.qpos[2] = -1
    mujoco.mj_forward(model, data)
    kinds = {mujoco.mjtGeom(x).name[7:] for x in model.geom_type[data.contact.geom].ravel()}
    assert kinds == touching | {"PLANE"}


def test_a_skeleton_is_the_model_that_earlier_runs_were_trained_on():
    task = Joystick(robot=pogo(simplify="skeleton"))
    model = task.scene().compile()
    names = [model.geom(index).name for index in range(model.ngeom)]
    assert names == ["floor", "", "trunk", "", "leg_sole0", "knee_cap"]
    assert (task.timestep, task.gait_frequency, task.arm_swing) == (0.005, 2, None)
    assert (*model.actuator_biasprm[0, :3], *model.actuator_forcerange[0]) == (0, -30, -1, -20, 20)


def test_a_range_holds_only_where_the_joint_is_limited():
    robot = pogo(POGO.replace('range="-45', 'limited="false" range="-45'), home={"knee": 1.0})
    assert not Joystick(robot=robot).scene().compile().jnt_limited.any()
    with pytest.raises(ValueError, match="The home of 'knee', 1, is not in"):
        pogo(home={"knee": 1.0})


@pytest.mark.slow
def test_the_barkour_keeps_the_contract_and_its_meshes():
    task = runpy.run_path(str(EXAMPLE))["JOYSTICK"]
    assert task.scene().compile().nmeshface > 200_000
    jaxenv.testing.check_task(task, engines=["mujoco"])


@pytest.mark.slow
def test_check_times_a_simplification(capsys, monkeypatch):
    speeds = {(): 100.0, ("no_self_collisions", "primitives"): 110.0}
    monkeypatch.setattr(
        "jaxenv.cli.speedups._speed", lambda env: speeds.get(env.task.robot.source.simplify, 900.0)
    )
    monkeypatch.setattr("jaxenv.cli.check.task_if_in_file", lambda _: Joystick(robot=dog()))
    monkeypatch.setattr("jaxenv.cli.check.outcomes", lambda *_: [])
    assert main(["check", "dog.py:DOG", "--engine", "mujoco"]) == 0
    (line,) = (x for x in capsys.readouterr().out.splitlines() if "simplify" in x)
    assert "['feet_only', 'primitives'] it is 9.0 times" in line


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"servo": {"stiffness": {"knee": 1, "*": 2}}}, "Put it after them"),
        ({"servo": {"servo_damping": 500}}, "unstable at the file's timestep"),
        ({"servo": {}, "xml": POGO.replace('ctrlrange="-2 2"', "")}, "no limit to choose gains"),
        ({"home": "standing"}, "Unknown keyframe"),
        ({"home": {"knee": 3.1}}, "not below the base"),
        ({"legs": [dataclasses.replace(LEG, knee="kne")]}, "Did you mean 'knee'"),
        ({"legs": ["leg"]}, "No joint shortens"),
        ({"mobility": {"knee": 0}}, "mobility of 'knee' must be above 0"),
        ({"xml": POGO.replace('size=".1"', 'size=".4"')}, "counts as a fall"),
        ({"legs": []}, "must not be empty"),
        ({"simplify": "feet"}, "Did you mean 'feet_only'"),
        ({"xml": POGO.replace("<freejoint/>", "")}, "one free joint"),
        ({"xml": POGO.replace("</worldbody>", SPARE + "</worldbody>")}, "'spare'.* outside"),
        ({"xml": POGO.replace("<motor", "<velocity")}, "no position servo"),
        ({"xml": POGO.replace("range=", 'ref="5" range=', 1), "simplify": "skeleton"}, "ref 0"),
    ],
)
def test_what_cannot_be_used_is_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        pogo(**changes)


def test_menagerie_downloads_nothing_unasked_and_reads_a_checkout(monkeypatch, tmp_path):
    monkeypatch.setenv("MENAGERIE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("MENAGERIE_BASE_URL", (tmp_path / "nowhere").as_uri())
    monkeypatch.delenv("MENAGERIE_ROOT", raising=False)
    with pytest.raises(FileNotFoundError, match="download=True"):
        menagerie("unitree_h1")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="Did you mean 'unitree_"):
        menagerie("unitree_h")
    (tmp_path / "unitree_h1").mkdir()
    monkeypatch.setenv("MENAGERIE_ROOT", str(tmp_path))
    assert menagerie("unitree_h1") == tmp_path / "unitree_h1" / "h1.xml"


@pytest.mark.slow
def test_another_files_meshes_are_drawn_where_the_robots_own_would_be():
    example = runpy.run_path(str(EXAMPLE))
    file, whole = example["FOLDER"] / "barkour_v0_mjx.xml", example["BARKOUR"]
    legs = [f"lower_leg_1to1_{leg}" for leg in example["LEGS"]]
    bare = from_mjcf(file, name="bare", home="standing", legs=legs, simplify="skeleton")
    camera = jaxenv.Camera(eye=(0.6, -0.9, 0.7), target=(0, 0, 0.4))
    view = {"width": 64, "height": 48, "camera": camera, "mode": "depth"}
    pose = {"root": [0, 0, 0.4, 0.8, 0.6, 0, 0], **whole.pose(whole.home + np.arange(12) / 30)}
    own, other = (
        jaxenv.make(Joystick(robot=x, command=(0, 0, 0)), engine="mujoco") for x in (whole, bare)
    )
    expected = jaxenv.draw(own, own.set_state(own.reset(KEY), qpos=pose), **view)
    state = other.set_state(other.reset(KEY), qpos=pose)
    assert np.isclose(jaxenv.draw(other, state, meshes=file, **view), expected).mean() > 0.998
    assert np.isclose(jaxenv.draw(other, state, **view), expected).mean() < 0.95

    go2 = jaxenv.make("go2-joystick", engine="mujoco")
    Path("go1.xml").write_text(
        jaxenv.make("go1-joystick").task.scene().to_xml().replace("0.213", "0.3")
    )
    for wrong, cause in [(file, "none of the joints"), ("go1.xml", "m away")]:
        with pytest.raises(ValueError, match=f"is another robot: .*{cause}"):
            jaxenv.draw(go2, go2.reset(KEY), meshes=wrong)
    Path("go2.xml").write_text(go2.task.scene().to_xml())
    with pytest.raises(ValueError, match="no mesh to draw"):
        jaxenv.draw(go2, go2.reset(KEY), meshes="go2.xml")
