"""The ray caster against `mj_ray`, and MuJoCo's renderer for meshes."""

import os

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset, decode, idle, puck_x

import jaxenv
from jaxenv.render import opengl

SIZE = {"width": 100, "height": 70}
EYE = np.array([0.4, -3.2, 2.0])
CAMERA = jaxenv.Camera(eye=EYE, target=(0, 0, 0.3), fovy=50)
SHAPES = ("sphere", "capsule", "box", "cylinder", "ellipsoid")


class Gallery(Puck):
    """The puck, a finite floor, a heightfield, and each primitive twice in a random pose."""

    seed: int = 0

    def scene(self):
        spec, rng = super().scene(), np.random.default_rng(self.seed)
        world = spec.worldbody
        world.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(3, 2.5, 1), pos=(0, 0, -0.3))
        spec.add_hfield(
            name="hills", nrow=7, ncol=9, size=(1.2, 0.8, 0.4, 0.2), userdata=rng.random(63)
        )
        world.add_geom(
            type=mujoco.mjtGeom.mjGEOM_HFIELD,
            hfieldname="hills",
            pos=(-1, -0.4, 0),
            euler=(5, 0, 25),
        )
        for shape in SHAPES * 2:
            world.add_geom(
                type=getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}"),
                size=rng.uniform(0.12, 0.35, 3),
                pos=rng.uniform((-1.8, -0.8, 0.2), (1.8, 1.2, 1.3)),
                quat=rng.normal(size=4),
            )
        for geom in spec.geoms:
            geom.contype = geom.conaffinity = 0
        return spec


def mj_rays(model, qpos):
    """Depth and geom id for each of CAMERA's pixels, and the points that they show."""
    data = mujoco.MjData(model)
    data.qpos = qpos
    mujoco.mj_forward(model, data)
    forward = np.subtract(CAMERA.target, EYE) / np.linalg.norm(np.subtract(CAMERA.target, EYE))
    right = np.cross(forward, (0, 0, 1)) / np.hypot(*forward[:2])
    pitch = np.tan(np.radians(25)) / 35
    depth, ids, points = np.zeros((70, 100)), np.zeros((70, 100), np.int32), np.zeros((70, 100, 3))
    for row, column in np.ndindex(70, 100):
        ray = forward + pitch * ((column - 49.5) * right + (34.5 - row) * np.cross(right, forward))
        hit = ids[row, column : column + 1]
        depth[row, column] = mujoco.mj_ray(model, data, EYE, ray, None, True, -1, hit)
        points[row, column] = EYE + (depth[row, column] - 1e-3) * ray
    return np.where(ids < 0, np.inf, depth), ids, (data, points)


@pytest.mark.parametrize(("seed", "traced"), [(0, False), (1, False), (2, True)])
def test_depth_and_segmentation_match_mj_ray(seed, traced):
    env = jaxenv.make(Gallery(seed=seed))
    state = env.reset(KEY)

    def both(state):
        modes = ("depth", "segmentation")
        return [jaxenv.draw(env, state, camera=CAMERA, mode=mode, **SIZE) for mode in modes]

    depth, ids = (jax.jit(both) if traced else both)(state)
    true_depth, true_ids, _ = mj_rays(env.mj_model, state.physics.qpos)
    assert len(set(env.mj_model.geom_type[true_ids[true_ids >= 0]])) == 7
    agrees = (ids == true_ids) & np.isclose(depth, true_depth, rtol=0, atol=2e-4)
    assert (~agrees).sum() <= 2  # a ray may graze an edge


def test_shadows_fall_where_mj_ray_says_the_sun_is_hidden():
    env = jaxenv.make(Gallery())
    state, model = env.reset(KEY), env.mj_model
    lit, shaded = (
        jaxenv.draw(env, state, camera=CAMERA, antialias=False, shadows=shadows, **SIZE).sum(
            axis=-1
        )
        for shadows in (False, True)
    )
    _, ids, (data, points) = mj_rays(model, state.physics.qpos)
    on_floor, sun = ids == 0, jaxenv.render.shading.SUN
    hidden = np.array(
        [mujoco.mj_ray(model, data, p, sun, None, True, -1, None) >= 0 for p in points[on_floor]]
    )
    assert 0.05 < hidden.mean() < 0.95
    assert ((shaded < 0.9 * lit)[on_floor] == hidden).mean() > 0.99


def test_culling_changes_no_pixel():
    env = jaxenv.make("go2-joystick")
    state = env.reset(KEY)
    culled = jaxenv.draw(env, state, width=160, height=120)
    dense = jax.jit(lambda state: jaxenv.draw(env, state, width=160, height=120))(state)
    assert (np.abs(culled.astype(int) - dense) > 2).mean() < 5e-4


def test_antialiasing_is_the_mean_of_a_picture_twice_the_size():
    env = jaxenv.make(Puck())
    state = env.reset(KEY)
    large = jaxenv.draw(env, state, width=64, height=48, antialias=False)
    expected = large.reshape(24, 2, 32, 2, 3).mean(axis=(1, 3))
    assert_same(jaxenv.draw(env, state, width=32, height=24), expected, atol=1)


def test_the_floor_is_chequered_under_a_sky_and_materials_give_colours():
    class Painted(Puck):
        def scene(self):
            spec = super().scene()
            spec.add_material(name="blue", rgba=(0, 0, 1, 1))
            spec.worldbody.add_geom(
                type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1), pos=(0, 0, -1)
            )
            spec.worldbody.add_geom(name="blue", size=[0.3], pos=(1, 0, 0), material="blue")
            spec.worldbody.add_geom(name="hidden", size=[0.3], pos=(-1, 0, 0), group=3)
            return spec

    env = jaxenv.make(Painted())
    image, ids = (
        jaxenv.draw(env, env.reset(KEY), mode=m, shadows=False, **SIZE)
        for m in ("rgb", "segmentation")
    )
    model = env.mj_model
    assert model.geom("hidden").id not in ids
    assert np.median(image[ids == model.geom("blue").id], axis=0) == pytest.approx(
        [0, 0, 230], abs=40
    )
    assert image[0, 0, 2] > image[0, 0, 0] + 20
    floor = image[-1, :, 1].astype(int)
    assert (np.diff(floor > floor.mean()) != 0).sum() >= 4


class Marked(Puck):
    def markers(self, buffers):
        return [
            jaxenv.Marker.sphere((-1.0, 0, 0.1 * buffers.count), 0.2),
            jaxenv.Marker.box((1, 0, -0.7), (0.1, 0.1, 0.3), quat=(1, 0, 1, 0), rgb=(0, 0, 1)),
            jaxenv.Marker.arrow((0, 0, 0.5), (0.1 * buffers.count, 0, 0), body="puck"),
        ]


def extent(ids, wanted):
    """The bounds (left, right, bottom, top) in metres of an id seen by the front camera."""
    rows, columns = np.nonzero(ids == wanted)
    metres = 3 * np.tan(np.radians(22.5)) / (len(ids) / 2)
    x, z = (columns + 0.5 - ids.shape[1] / 2) * metres, (len(ids) / 2 - rows - 0.5) * metres
    return np.array([x.min(), x.max(), z.min(), z.max()])


@pytest.fixture
def needs_opengl():
    """Skips where there is no backend, except in CI, which installs one."""
    env = jaxenv.make(Puck())
    try:
        jaxenv.draw(env, env.reset(KEY), renderer="opengl", **SIZE)
    except RuntimeError as error:
        if os.environ.get("JAXENV_REQUIRE_OPENGL"):
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize("renderer", ["raycast", "opengl"])
def test_markers_follow_the_buffers_and_their_bodies(renderer, request):
    if renderer == "opengl":
        request.getfixturevalue("needs_opengl")
    episode = jaxenv.record(jaxenv.make(Marked(speed=0.5, spread=0)), idle, KEY).episode()
    ids = episode.frames(mode="segmentation", width=400, height=300, renderer=renderer)
    assert 3 not in ids[0]  # an arrow of no length
    assert_same(extent(ids[0], 1), np.array([-1.2, -0.8, -0.2, 0.2]), atol=0.03)
    assert_same(extent(ids[6], 1), np.array([-1.2, -0.8, 0.4, 0.8]), atol=0.03)
    assert_same(extent(ids[6], 2), np.array([0.7, 1.3, -0.8, -0.6]), atol=0.05)
    assert_same(extent(ids[6], 3), np.array([0.3, 0.9, 0.5, 0.5]), atol=0.03)


def test_a_batch_is_drawn_under_vmap_in_64_bit(x64):
    env = jaxenv.make(Marked(spread=1.0))
    states = batch_reset(env, 4)
    images = jax.vmap(lambda state: jaxenv.draw(env, state, **SIZE))(states)
    assert_same(puck_x(np.asarray(images)), states.physics.qpos[:, 0], atol=0.03)
    single = jaxenv.draw(env, jax.tree.map(lambda x: x[0], states), **SIZE)
    assert jnp.mean(single != images[0]) < 0.01


class Meshed(Puck):
    """The puck as a red mesh."""

    def scene(self):
        spec = super().scene()
        corners = 0.25 * np.vstack([np.eye(3), -np.eye(3)])
        spec.add_mesh(name="gem", uservert=corners.ravel())
        spec.geom("puck").type, spec.geom("puck").meshname = mujoco.mjtGeom.mjGEOM_MESH, "gem"
        return spec


class Textured(Puck):
    def scene(self):
        spec = super().scene()
        flat, cube = mujoco.mjtBuiltin.mjBUILTIN_FLAT, mujoco.mjtTexture.mjTEXTURE_CUBE
        spec.add_texture(
            name="green",
            type=cube,
            builtin=flat,
            width=8,
            height=8,
            rgb1=(0, 1, 0),
            rgb2=(0, 1, 0),
        )
        spec.add_material(name="green").textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = "green"
        spec.geom("puck").material, spec.geom("puck").rgba = "green", (1, 1, 1, 1)
        return spec


@pytest.mark.usefixtures("needs_opengl")
def test_meshes_and_textures_go_to_mujocos_renderer():
    episode = jaxenv.record(jaxenv.make(Meshed(speed=1.0)), idle, KEY).episode()
    assert_same(puck_x(decode(episode.save("mesh.mp4", **SIZE))[0]), episode.qpos[:, 0], atol=0.06)
    env = jaxenv.make(Textured())
    red, green, _ = jaxenv.draw(env, env.reset(KEY), **SIZE)[30, 45].astype(int)
    assert green > 60 > 10 * red


@pytest.mark.usefixtures("needs_opengl")
def test_both_renderers_place_the_camera_alike():
    env = jaxenv.make(Gallery())
    ours, theirs = (
        jaxenv.draw(env, env.reset(KEY), camera=CAMERA, mode="depth", renderer=renderer, **SIZE)
        for renderer in ("raycast", "opengl")
    )
    assert np.isclose(ours, theirs, rtol=0, atol=0.02).mean() > 0.95


def test_without_opengl_one_message_says_what_to_install_before_any_work(monkeypatch, tmp_path):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setitem(opengl._BACKENDS, opengl.sys.platform, ("disable",))
    env = jaxenv.make(Meshed(mass=7.0))
    for work in (lambda: jaxenv.train(env, out="run"), lambda: jaxenv.Recorder(env, "videos")):
        with pytest.raises(RuntimeError, match="apt-get install libosmesa6"):
            work()
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ValueError, match="shows meshes"):
        jaxenv.with_pixels(env)


def test_the_ray_caster_refuses_a_camera_that_it_would_draw_wrongly():
    class Flat(Puck):
        def scene(self):
            spec = super().scene()
            spec.camera("front").proj = mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC
            return spec

    with pytest.raises(ValueError, match="not a perspective"):
        jaxenv.with_pixels(jaxenv.make(Flat()))
