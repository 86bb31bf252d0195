"""Each collider of the table against C MuJoCo's contacts, in seeded random poses."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxenv import simd
from jaxenv.physics.mjx.colliders import BOX, CAPSULE, EXACT
from jaxenv.physics.mjx.geometry import Geom, frame_of
from jaxenv.physics.mjx.support import word

MARGIN = 0.004
PAIR = """<mujoco><worldbody><geom type="{}" size=".06 .05 .04" euler="10 20 30" margin="{}"/>
  <body><freejoint/><geom type="{}" size=".03 .07 .02"/></body></worldbody></mujoco>"""


def names(shapes):
    return [word(mujoco.mjtGeom(x)) for x in shapes]


def contacts(shapes, aligned_every):
    """Ours and MuJoCo's rows of depth, place and frame, in the poses with no deep overlap."""
    first, second = names(shapes)
    model = mujoco.MjModel.from_xml_string(PAIR.format(first, MARGIN, second))
    data, rng, poses, expected = mujoco.MjData(model), np.random.default_rng(0), [], []
    for i in range(4000):
        turn = rng.normal(size=4) if (i + 1) % aligned_every else model.geom_quat[0]
        data.qpos = [*rng.uniform(-0.13, 0.13, 3), *turn]
        mujoco.mj_fwdPosition(model, data)
        if data.contact.dist.min(initial=0) > -0.01:
            poses.append((data.geom_xpos.copy(), data.geom_xmat.reshape(2, 3, 3).copy()))
            expected.append(np.c_[data.contact.dist, data.contact.pos, data.contact.frame])

    def rows(*pose):
        sizes = jnp.asarray(model.geom_size), jnp.asarray(model.geom_rbound)
        geoms = [Geom(*x) for x in zip(*pose, *sizes, strict=True)]
        found = EXACT[shapes].collide(*geoms, MARGIN)
        frames = jax.vmap(frame_of)(found.normal, found.tangent).reshape(-1, 9)
        is_there = (found.dist < MARGIN) & EXACT[shapes].is_near(*geoms, MARGIN)
        return jnp.column_stack([found.dist, found.pos, frames]), is_there

    found = jax.device_get(jax.vmap(simd.kernel(rows))(*map(np.array, zip(*poses, strict=True))))
    assert sum(map(len, expected)) > 200
    return [(x[is_there], y) for x, is_there, y in zip(*found, expected, strict=True)]


def are_same(found, expected):
    gaps = np.abs(found[:, None] - expected).max(axis=-1)
    return len(found) == len(expected) and (gaps.min(axis=0, initial=np.inf) < 1e-7).all()


@pytest.mark.parametrize(
    "shapes", [x for x in EXACT if x != (CAPSULE, BOX)], ids=lambda x: "-".join(names(x))
)
def test_a_pair_has_mujocos_contacts(shapes, x64):
    assert all(are_same(*both) for both in contacts(shapes, aligned_every=4))


def test_a_capsule_on_a_box_has_mujocos_deepest_contact_and_mostly_its_second(x64):
    pairs = contacts((CAPSULE, BOX), aligned_every=10**9)
    for found, expected in pairs:
        assert are_same(*(x[np.argsort(x[:, 0])[:1]] for x in (found, expected)))
    assert np.mean([are_same(x, y) for x, y in pairs if len(y)]) > 0.9
