"""What `mjx` and `simd` accept they compute as `mj_step` does, and the rest they refuse by name."""

import jax
import mujoco
import numpy as np
import pytest

from jaxenv.physics import Scene, make_engine
from jaxenv.physics.engine import Inputs
from jaxenv.physics.mjx import features, support

pytestmark = pytest.mark.usefixtures("quick_compiles")

ARM = """
<worldbody><geom name="floor" type="plane" size="0 0 1"/><site name="top" pos=".1 .2 .9"/>
  <geom name="post" size=".06" pos=".16 .08 .7" contype="0" conaffinity="0"/>
  <camera name="eye" pos="0 -2 .5" euler="90 0 0" resolution="64 48"/>
  <body name="upper" pos="0 0 .5" {body}><joint name="a" axis="0 1 0" damping=".1" {joint}/>
    <geom type="capsule" size=".03" fromto="0 0 0 .2 0 0" {geom}/>
    <body name="lower" pos=".2 0 0"><joint name="b" axis="0 0 1" range="-40 40"/>
      <geom type="capsule" size=".03" fromto="0 0 0 .2 0 0"/><site name="elbow" zaxis="0 .2 -1"/>
      <body name="hand" pos=".25 0 0"><joint name="c" type="ball" range="0 20" stiffness=".2"/>
        <geom type="box" size=".04 .03 .02"/><site name="wrist" pos=".02 .01 0" euler="0 20 0"/>
  </body></body></body>{world}</worldbody>"""
FREE = '<body name="ball" pos="-.5 0 {}" euler="{}"><freejoint/>{}</body>'
SERVO = '<actuator><position joint="a" kp="90" kv="9" {}/>{}</actuator>'
STRING = '<spatial name="t" {}><site site="top"/>{}<site site="elbow"/></spatial>'
PAD = '<geom name="pad" size=".1" {}/><site name="skin" size=".11 .11 .11" {}/>'


def arm(rest="", **parts):
    return ARM.format(**dict.fromkeys(("body", "joint", "geom", "world"), "") | parts) + rest


def pile(*geoms, option=""):
    bodies = (
        f'<body pos="{0.013 * i} {0.007 * i} {0.06 + 0.1 * i}" euler="{3 * i} 4 {20 * i}">'
        f'<freejoint/><geom size=".06 .05 .055" {x}/></body>'
        for i, x in enumerate(geoms)
    )
    floor = '<geom type="plane" size="0 0 1"/>'
    return f"<option {option}/><worldbody>{floor}{''.join(bodies)}</worldbody>"


def sensors(kinds, part):
    return "".join(f"<{kind} {part}/>" for kind in kinds.split())


FRAMES = "framepos framequat framexaxis frameyaxis framezaxis framelinvel frameangvel"
ACCEPTED = {
    "sensors": arm(
        SERVO.format('name="servo"', '<motor tendon="t"/>')
        + f"<tendon>{STRING.format('', '')}</tendon><sensor>"
        + sensors("accelerometer velocimeter gyro force torque magnetometer", 'site="wrist"')
        + sensors(f"{FRAMES} framelinacc frameangacc", 'objtype="body" objname="hand"')
        + sensors(FRAMES, 'objtype="site" objname="wrist" reftype="xbody" refname="upper"')
        + sensors("subtreecom subtreelinvel subtreeangmom", 'body="lower"')
        + sensors("jointpos jointvel jointactuatorfrc", 'joint="a"')
        + sensors("ballquat ballangvel", 'joint="c"')
        + sensors("tendonpos tendonvel tendonactuatorfrc", 'tendon="t"')
        + sensors("actuatorpos actuatorvel actuatorfrc", 'actuator="servo"')
        + '<rangefinder site="elbow"/><camprojection site="wrist" camera="eye"/></sensor>'
    ),
    "contact sensors": arm(
        "<sensor>"
        + sensors("touch accelerometer force torque", 'site="skin"')
        + '<contact geom1="pad"/><contact geom1="floor" geom2="post"/><contact/>'
        '<contact geom1="pad" data="found dist pos normal" reduce="mindist"/>'
        '<contact geom1="floor" geom2="pad" data="force torque" reduce="maxforce"/></sensor>',
        world=FREE.format(0.09, "0 0 0", PAD.format('condim="6"', 'type="box"')),
    ),
    "equalities": arm(
        '<equality><connect body1="hand" anchor=".02 0 0"/><weld body1="ball" body2="lower" '
        'torquescale=".3"/><weld site1="skin" site2="wrist" solref=".5 1"/><joint joint1="a" '
        'joint2="b" polycoef="0 1 .5 0 0" solref=".3 1"/><connect site1="top" site2="elbow" '
        'active="false"/></equality>',
        world=FREE.format(0.5, "10 20 30", PAD.format("", "")),
    ),
    "tendons and muscles": arm(
        "<tendon>"
        + STRING.format('stiffness="9" damping="1" range="0 .5"', '<geom geom="post"/>')
        + '<fixed name="f" armature=".01" frictionloss=".1"><joint joint="a" coef="1"/>'
        '<joint joint="b" coef="2"/></fixed></tendon><equality><tendon tendon1="f" solref=".4 1"/>'
        '</equality><actuator><muscle tendon="t" lengthrange=".3 .7" scale="20"/>'
        '<general site="wrist" gear="0 0 1 .1 0 0" dyntype="filterexact" dynprm=".02"/>'
        '<intvelocity joint="b" actrange="-1 1"/><motor jointinparent="c" gear=".1 0 .1"/>'
        "</actuator>",
        body='gravcomp=".5"',
    ),
    "implicitfast at force limits": arm(
        '<option integrator="implicitfast"/>'
        + SERVO.format('forcerange="-2 2"', '<damper joint="b" kv="2" ctrlrange="0 .3"/>'),
        world=FREE.format(1, "0 0 0", '<geom size=".1"/>'),
    ),
    "implicitfast at a joint's limit": arm(
        '<option integrator="implicitfast"/>' + SERVO.format("", ""),
        joint='actuatorfrcrange="-2 2"',
    ),
    "rk4 in a fluid": arm(
        '<option integrator="RK4" density="90" viscosity=".1" wind="1 0 0" solver="CG"/>'
        '<actuator><general joint="a" dyntype="filter" dynprm=".02"/></actuator>',
        world=FREE.format(1, "0 0 0", '<geom type="capsule" size=".1 .1"/>'),
    ),
    "rotors, polynomials and early activations": arm(
        '<option integrator="implicitfast" actuatorgroupdisable="2" viscosity=".1"/>'
        + f"""<tendon>{STRING.format('damping="1 2" stiffness="3 9 20"', "")}</tendon>"""
        + SERVO.format(
            'armature=".1" damping=".1 .2" gear="2"',
            '<general joint="b" dyntype="filterexact" dynprm=".01" actearly="true"/>'
            '<muscle tendon="t" lengthrange=".3 .7" scale="20"/><motor joint="b" group="2"/>',
        )
        + '<sensor><force site="elbow"/></sensor>',
        joint='stiffness="1 0 20"',
        world=FREE.format(1, "0 0 0", '<geom type="box" size=".2 .1 .02" pos=".1 0 0"/>'),
    ),
    "pyramids": pile(
        'type="box" condim="4" margin=".01" gap=".01"',
        'type="box" friction=".3" solref="-9000 -90"',
        'type="sphere" priority="1" condim="1" solimp=".8 .9 .02 .3 3"',
        option='impratio="3" fricmix="geometric"',
    ),
    "ellipses": pile(
        'type="cylinder" friction=".2" solref=".03 .8"',
        'type="sphere" condim="6" friction=".1"',
        'type="sphere" condim="1" priority="1"',
        option='cone="elliptic" impratio="5" fricmix="min" solmix="series"',
    ),
}
ON_MJX_ALONE = {
    "a capstan": arm(
        "<tendon>"
        + STRING.format('stiffness="90" springlength=".2"', '<geom geom="post" capstan=".3"/>')
        + '</tendon><sensor><touch site="skin"/></sensor>',
        world=FREE.format(0.09, "0 0 0", PAD.format("", "")),
    ),
}


def scene_of(xml):
    spec = mujoco.MjSpec.from_string(f"<mujoco>{xml}</mujoco>")
    spec.option.tolerance = 1e-14
    return Scene(spec, {})


def assert_steps_as_mujoco(xml, engine):
    scene, rng = scene_of(xml), np.random.default_rng(0)
    step = jax.jit(make_engine(engine, scene, 1).step)
    data = mujoco.MjData(model := scene.model)
    data.qvel = rng.normal(size=model.nv)
    for _ in range(40):
        data.ctrl = rng.uniform(-1, 1, model.nu)
        state = {name: getattr(data, name).copy() for name in ("qpos", "qvel", "act")}
        found = step(scene.at_rest().replace(**state), Inputs(data.ctrl.copy()), {}, True)
        mujoco.mj_step(model, data)
        forces = data.sensordata.copy()
        mujoco.mj_forward(model, data)
        for name in state:
            np.testing.assert_allclose(
                getattr(found, name), getattr(data, name), 0, 1e-6, err_msg=name
            )
        readings = np.where(scene.is_force, forces, data.sensordata)
        np.testing.assert_allclose(found.sensordata, readings, 1e-6, 1e-6)


@pytest.mark.parametrize("engine", ["simd", pytest.param("mjx", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ACCEPTED)
def test_what_is_accepted_steps_as_in_mujoco(name, engine, x64):
    assert_steps_as_mujoco(ACCEPTED[name], engine)


@pytest.mark.slow
@pytest.mark.parametrize("name", ON_MJX_ALONE)
def test_mjx_runs_some_models_that_simd_refuses(name, x64):
    with pytest.raises(ValueError, match="Use the engine mjx"):
        make_engine("simd", scene_of(ON_MJX_ALONE[name]), 1)
    assert_steps_as_mujoco(ON_MJX_ALONE[name], "mjx")


def test_every_listed_sensor_is_among_those_compared():
    used = {x for xml in ACCEPTED.values() for x in scene_of(xml).model.sensor_type}
    listed = set(features.TYPES["sensor", "sensor_type"][1].split()) - {"clock"}
    assert {support.word(mujoco.mjtSensor(x)) for x in used} == listed


LINK = '<body pos=".3 0 0"><joint type="ball"/><geom size=".1" contype="0" conaffinity="0"/>'
REFUSED = {
    "no option noslip_iterations": arm('<option noslip_iterations="3"/>'),
    "no surfacevel on any geom": arm(geom='surfacevel="1 0 0 0 0 0"'),
    "no adhesion on any geom": arm(geom='adhesion="1"'),
    "no joint at both its limits at once (a)": arm(joint='range="-1 1" margin=".05"'),
    "for geoms that no joint parts": arm(
        '<contact><pair geom1="floor" geom2="post"/></contact>'
        '<sensor><contact geom1="post"/></sensor>'
    ),
    "a model that can move": '<worldbody><geom size="1"/></worldbody>',
    "no fluidshape": arm('<option density="1"/>', geom='fluidshape="ellipsoid"'),
    "no integrator discrete": arm('<option integrator="discrete"/>'),
    "no flag diagexact": arm('<option><flag diagexact="enable"/></option>'),
    "no contact sensor of unsorted contacts": arm('<sensor><contact data="force"/></sensor>'),
    "cannot collide a cylinder with a box": pile('type="box"', 'type="cylinder"'),
    "needs nativeccd and multiccd": pile('type="capsule"', 'type="cylinder"')
    + '<option><flag multiccd="disable"/></option>',
    "no sidesite that moves to or from its geom (wrist)": arm(
        f"""<tendon>{STRING.format("", '<geom geom="post" sidesite="wrist"/>')}</tendon>"""
    ),
    "no rangefinder sensor with a sensorsize": arm(
        '<sensor><rangefinder camera="lens"/></sensor>',
        world='<camera name="lens" resolution="2 2" sensorsize="1 1" focal="1 1"/>',
    ),
    "triangles under a geom": arm(
        '<asset><hfield name="h" nrow="99" ncol="99" size=".5 .5 .1 .1"/></asset>',
        world='<geom type="hfield" hfield="h"/>',
    ),
}


@pytest.mark.parametrize("words", REFUSED)
def test_the_rest_is_refused_by_name_and_runs_on_mujoco(words):
    scene = scene_of(REFUSED[words])
    for engine in ("simd", "mjx"):
        with pytest.raises(ValueError, match="Or use engine='mujoco'") as error:
            make_engine(engine, scene, 1)
        assert words in str(error.value)
    assert make_engine("auto", scene, 1).name == "mujoco"


def test_a_field_that_is_not_listed_is_refused_unless_it_has_its_default(monkeypatch):
    monkeypatch.setitem(features.FIELDS, "body", features.FIELDS["body"] - {"gravcomp"})
    monkeypatch.setattr(support, "unlisted_fields", support.unlisted_fields.__wrapped__)
    scenes = scene_of(arm()), scene_of(arm(body='gravcomp="1"'))
    plain, changed = (support.obstacles(x.spec, x.model, "mjx") for x in scenes)
    assert plain == []
    assert changed == [("It has no gravcomp on any body (upper)", "Remove that from the model")]


@pytest.mark.parametrize(
    ("xml", "engine"),
    [
        (pile(*['type="box"'] * 3), "simd"),
        (pile(*['type="box"'] * 8), "mujoco"),
        (f"<worldbody>{LINK * 13}{'</body>' * 13}</worldbody>", "mujoco"),
        (pile('type="box"', option='iterations="2"'), "mujoco"),
    ],
    ids=["small", "large", "long", "capped"],
)
def test_auto_takes_simd_where_it_is_both_right_and_faster(xml, engine):
    assert make_engine("auto", scene_of(xml), 1).name == engine
    assert make_engine("simd", scene_of(xml), 1).name == "simd"
