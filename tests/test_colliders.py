"""Each collider of the table against C MuJoCo's contacts, in seeded random poses."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxenv import simd
from jaxenv.physics.mjx.colliders import (
    BOX,
    CAPSULE,
    CYLINDER,
    HFIELD,
    KNOWN,
    MESH,
    SPHERE,
    collider,
)
from jaxenv.physics.mjx.geometry import Geom, Points, frame_of
from jaxenv.physics.mjx.loops import ROLLED, WIDE
from jaxenv.physics.mjx.support import word

PAIR = """<mujoco><option ccd_tolerance="1e-14" ccd_iterations="500"/>
  <asset><mesh name="mesh" builtin="cone" params="12 .7" scale=".05 .04 .03"/>
    <hfield name="hfield" nrow="8" ncol="9" size=".4 .35 {height} .1"/></asset>
  <worldbody><geom {} size=".06 .05 .04" pos="0 0 {level}" euler="{euler}" margin="{margin}"/>
    <body><freejoint/><geom {} size=".03 .07 .02"/></body></worldbody></mujoco>"""


def label(shapes):
    return "-".join(word(mujoco.mjtGeom(x)) for x in shapes)


def model_of(shapes, margin=0.004, euler="10 20 30", height=0.03, level=0):
    kinds = label(shapes).split("-")
    types = (f'type="{x}"' + f' {x}="{x}"' * (x in ("mesh", "hfield")) for x in kinds)
    xml = PAIR.format(*types, margin=margin, euler=euler, height=height, level=level)
    model = mujoco.MjModel.from_xml_string(xml)
    model.hfield_data[:] = np.random.default_rng(0).random(72)
    return model


def contacts(model, poses, deepest, loops=ROLLED):
    """Ours and MuJoCo's rows of depth, place and frame, in the poses that overlap no deeper."""
    data, margin, order = mujoco.MjData(model), model.geom_margin[0], model.geom_type.argsort()
    places, expected = [], []
    for data.qpos in poses:
        mujoco.mj_fwdPosition(model, data)
        if data.contact.dist.min(initial=0) > -deepest:
            places.append((data.geom_xpos[order], data.geom_xmat[order].reshape(2, 3, 3)))
            expected.append(np.c_[data.contact.dist, data.contact.pos, data.contact.frame])
    collide, is_near = collider(model, order[None], margin, loops)

    def rows(*pose):
        sizes = jnp.asarray(model.geom_size[order]), jnp.asarray(model.geom_rbound[order])
        geoms = [Geom(*x) for x in zip(*pose, *sizes, strict=True)]
        found = collide(*geoms, margin)
        found, used = (found, found.dist < margin) if isinstance(found, Points) else found
        used = used if used.ndim else np.arange(len(found.dist)) < used
        frames = jax.vmap(frame_of)(found.normal, found.tangent).reshape(-1, 9)
        return jnp.column_stack([found.dist, found.pos, frames]), used & is_near(*geoms, margin)

    compiled = simd.kernel(rows) if loops is ROLLED else jax.jit(rows)
    found = jax.device_get(jax.vmap(compiled)(*map(np.array, zip(*places, strict=True))))
    assert sum(map(len, expected)) > 200
    return [(x[is_there], y) for x, is_there, y in zip(*found, expected, strict=True)]


def are_same(found, expected, tolerance=1e-7):
    gaps = np.abs(found[:, None] - expected).max(axis=-1)
    return len(found) == len(expected) and (gaps.min(axis=0, initial=np.inf) < tolerance).all()


def lying(rng, tilt):
    """A quaternion that lays a geom's z axis nearly level."""
    turn, angle = np.zeros(4), rng.uniform(0, np.pi)
    heading = np.array([np.cos(angle), 0, 0, np.sin(angle)])
    mujoco.mju_mulQuat(turn, heading, np.array([1, 1, 0, 0]) + tilt * rng.normal(size=4))
    return turn


@pytest.mark.parametrize("shapes", [x for x in KNOWN if x[0] != HFIELD], ids=label)
def test_a_pair_has_mujocos_contacts(shapes, x64):
    model, rng = model_of(shapes), np.random.default_rng(0)
    # Between parallel sides no point is the nearest, and rounding decides MuJoCo's.
    aligns = shapes not in ((CAPSULE, BOX), (CAPSULE, CYLINDER)) and MESH not in shapes
    turns = (
        model.geom_quat[0] if aligns and i % 4 == 0 else rng.normal(size=4) for i in range(4000)
    )
    poses = ([*rng.uniform(-0.13, 0.13, 3), *turn] for turn in turns)
    deepest = 0.2 if shapes == (CAPSULE, BOX) else 0.02
    # MuJoCo searches for a point on a rim, and a mesh's vertices have 32 bits.
    tolerance = {(CAPSULE, CYLINDER): 1e-5, (SPHERE, MESH): 1e-6}.get(shapes, 1e-7)
    assert all(are_same(*both, tolerance) for both in contacts(model, poses, deepest))


@pytest.mark.parametrize("shape", [CYLINDER, BOX])
def test_a_capsule_that_lies_on_a_face_has_mujocos_two_contacts(shape, x64):
    model, rng = model_of((shape, CAPSULE), euler="0 0 0"), np.random.default_rng(0)
    poses = (
        [*rng.uniform((-0.1, -0.1, 0.06), (0.1, 0.1, 0.085)), *lying(rng, 0.04)] for _ in range(999)
    )
    pairs = contacts(model, poses, 0.025)
    assert sum(len(expected) == 2 for _, expected in pairs) > 100
    assert all(are_same(*both, 1e-5) for both in pairs)


def resting(model, rng, tilt):
    """A pose in which the geom is a little way into the heightfield."""
    data, place, turn, (low, high) = (
        mujoco.MjData(model),
        rng.uniform(-0.2, 0.2, 2),
        lying(rng, tilt),
        (-0.02, 0.3),
    )
    for _ in range(10):
        data.qpos = [*place, middle := (low + high) / 2, *turn]
        mujoco.mj_fwdPosition(model, data)
        low, high = (middle, high) if data.ncon else (low, middle)
    return [*place, middle - rng.uniform(0, 0.005), *turn]


@pytest.mark.parametrize("loops", [ROLLED, WIDE], ids=type)
@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "height", "tilt", "margin", "share"),
    [
        (SPHERE, 0.001, 1, 0, 1),
        (SPHERE, 0.1, 1, 0.004, 1),
        (CAPSULE, 0.01, 0.04, 0.004, 0.995),
        (CAPSULE, 0.05, 1, 0, 0.995),
        (BOX, 0.02, 1, 0, 0.995),
        (BOX, 0.01, 0.03, 0, 0.98),
    ],
)
def test_a_geom_on_a_heightfield_has_mujocos_contacts(
    shape, height, tilt, margin, share, loops, x64
):
    model, rng = model_of((HFIELD, shape), margin, "0 0 30", height), np.random.default_rng(0)
    pairs = contacts(model, [resting(model, rng, tilt) for _ in range(500)], 0.02, loops)
    assert np.mean([are_same(*both) for both in pairs]) >= share
    # The rest differ in which of some contacts by a node of the grid count as one.
    for found, expected in pairs:
        assert found[:, 0].min(initial=margin) == pytest.approx(
            expected[:, 0].min(initial=margin), abs=1e-4
        )


def test_a_sphere_under_a_heightfield_or_beside_it_meets_that_side(x64):
    model, rng = model_of((HFIELD, SPHERE), 0, "0 0 0"), np.random.default_rng(0)
    under = rng.uniform((-0.3, -0.3, -0.135), (0.3, 0.3, -0.115), (200, 3))
    beside = rng.uniform((0.415, -0.3, -0.06), (0.435, 0.3, -0.03), (200, 3))
    pairs = contacts(model, [[*x, 1, 0, 0, 0] for x in (*under, *beside)], 0.02)
    assert all(are_same(*both) for both in pairs)
