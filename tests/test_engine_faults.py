"""Where an engine could go wrong in silence, it says so, and by what."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, assert_same

import jaxenv
from jaxenv.testing import check_task

pytestmark = pytest.mark.usefixtures("quick_compiles")

BOX = """<body pos="{} 0 .06"><freejoint name="box{}"/>
  <geom name="box{}" type="box" size=".05 .05 .05" contype="0"/><site name="eye{}"/></body>"""


class Boxes(jaxenv.Task):
    substeps: int = 10
    count: int = 2
    extra: str = ""

    def scene(self):
        boxes = "".join(BOX.format(0.3 * i, i, i, i) for i in range(self.count))
        world = f'<worldbody><geom name="floor" type="plane" size="0 0 1"/>{boxes}</worldbody>'
        return mujoco.MjSpec.from_string(f"<mujoco>{self.extra}{world}</mujoco>")

    def begin(self, key, persistent):
        return jaxenv.Start(qvel={"box0": jax.random.normal(key, (6,)) * 0.1})

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {"none": 0.0}


def dropped(engine, **options):
    env = jaxenv.make(Boxes(**options), engine=engine)
    return jaxenv.rollout(env, lambda obs, key: jnp.zeros(0), KEY, num_envs=1, num_steps=20)[0]


def room(count):
    return f'<custom><numeric name="max_contact_points" data="{count}"/></custom>'


def test_mujoco_names_its_memory_when_that_runs_out():
    with pytest.warns(RuntimeWarning, match='<size memory="241K"/>'):
        assert dropped("mujoco", count=12, extra='<size memory="60K"/>').diverged[0]
    assert not dropped("mujoco", count=12, extra='<size memory="241K"/>').diverged[0]


@pytest.mark.slow
def test_mjx_ends_an_episode_with_too_many_contacts_and_the_check_names_the_setting():
    assert dropped("mjx", count=3, extra=room(11)).diverged[0]
    with pytest.raises(AssertionError, match="outnumber the scene's max_contact_points of 7"):
        check_task(Boxes(extra=room(7)), engines=["mjx"])


def test_simd_has_room_for_every_contact():
    found, expected = (dropped(x, extra=room(1)).physics.qpos for x in ("simd", "mujoco"))
    assert_same(found, expected, 1e-5)


def test_the_check_names_the_joint_that_differs_and_the_likely_cause():
    extra = '<custom><text name="mjx_planes_only" data="box1"/></custom>'
    extra += '<worldbody><geom name="table" type="box" size="1 1 .01"/></worldbody>'
    words = "velocity of the joint 'box1'.*mjx_planes_only.*table with box1"
    with pytest.raises(AssertionError, match=words):
        check_task(Boxes(extra=extra), engines=["mujoco", "simd"])


def test_the_check_names_a_reading_that_differs(monkeypatch):
    monkeypatch.setattr("jaxenv.physics.mjx.reader.with_ranges", lambda model, data, loops: data)
    task = Boxes(extra='<sensor><rangefinder name="sky" site="eye0"/></sensor>')
    with pytest.raises(AssertionError, match=r"the reading 'sky' is 1 .*its rangefinder sensor"):
        check_task(task, engines=["mujoco", "simd"])


@pytest.mark.parametrize(
    ("lens", "pixel"),
    [('focalpixel="120 120" principalpixel="20 10"', (90, 32)), ('focalpixel="160 80"', (120, 48))],
)
def test_the_ray_caster_has_a_cameras_intrinsics(lens, pixel):
    """The pixels follow from the frustum that `mjv_updateCamera` gives."""
    camera = f'<camera pos="-.5 -.3 2.11" resolution="160 120" sensorsize=".016 .012" {lens}/>'
    env = jaxenv.make(Boxes(count=1, extra=f"<worldbody>{camera}</worldbody>"), engine="mujoco")
    for scale in (1, 2):
        size = {"width": 160 * scale, "height": 120 * scale}
        ids = jaxenv.draw(env, env.reset(KEY), renderer="raycast", mode="segmentation", **size)
        found = (np.argwhere(ids == 1).mean(axis=0)[::-1] + 0.5) / scale
        np.testing.assert_allclose(found, pixel, atol=1)
