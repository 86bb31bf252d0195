"""The ray caster against `mj_ray`, and MuJoCo's renderer for meshes."""

import os

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from toys import KEY, Puck, assert_same, batch_reset, decode, idle, puck_x

import jaxenv
from jaxenv.physics.poses import place
from jaxenv.render import opengl
from jaxenv.render.picture import RenderOptions, picture

SIZE = {"width": 100, "height": 70}
PLAIN = SIZE | {"details": False}
EYE = np.array([0.4, -3.2, 2.0])
CAMERA = jaxenv.Camera(eye=EYE, target=(0, 0, 0.3), fovy=50)
SHAPES = ("sphere", "capsule", "box", "cylinder", "ellipsoid")


class Gallery(Puck):
    """The puck, a finite floor, a heightfield, and each primitive and a ring twice, at random."""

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
        spec.add_mesh(name="ring", scale=(0.3, 0.25, 0.35)).make_supertorus(23, 0.4, 1, 1)
        for shape in (*SHAPES * 2, "mesh", "mesh"):
            world.add_geom(
                type=getattr(mujoco.mjtGeom, f"mjGEOM_{shape.upper()}"),
                size=rng.uniform(0.12, 0.35, 3),
                pos=rng.uniform((-1.8, -0.8, 0.2), (1.8, 1.2, 1.3)),
                quat=rng.normal(size=4),
                meshname="ring" if shape == "mesh" else "",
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
    assert len(set(env.mj_model.geom_type[true_ids[true_ids >= 0]])) == 8
    agrees = (ids == true_ids) & np.isclose(depth, true_depth, rtol=0, atol=2e-4)
    assert (~agrees).sum() <= 2  # a ray may graze an edge


def test_shadows_fall_where_mj_ray_says_the_sun_is_hidden():
    env = jaxenv.make(Gallery())
    state, model = env.reset(KEY), env.mj_model
    lit, shaded = (
        jaxenv.draw(env, state, camera=CAMERA, antialias=False, shadows=shadows, **PLAIN).sum(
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


@pytest.mark.parametrize("task", [pytest.param(Gallery(), marks=pytest.mark.slow), "go2-joystick"])
def test_tiles_give_the_pixels_of_whole_arrays(task):
    env = jaxenv.make(task, engine="mujoco")
    model, state = env.mj_model, env.reset(KEY)
    poses = place(model, mujoco.MjData(model), state.physics.placement)
    options = RenderOptions(**SIZE, antialias=False)
    culled, dense = (
        jax.jit(lambda poses, x=x: picture(model, poses, [], options, by_tiles=x))(poses)
        for x in (True, False)
    )
    assert (np.abs(np.int32(culled) - dense) > 2).mean() < 1e-3


def test_antialiasing_is_the_mean_of_a_picture_twice_the_size():
    env = jaxenv.make(Puck())
    state = env.reset(KEY)
    large = jaxenv.draw(env, state, width=64, height=48, antialias=False, details=False)
    expected = large.reshape(24, 2, 32, 2, 3).mean(axis=(1, 3))
    assert_same(jaxenv.draw(env, state, width=32, height=24, details=False), expected, atol=1)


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
    """Four colours: on a floor, on a box, on a mesh with its own coordinates, and on a cube map."""

    def scene(self):
        spec, kinds = super().scene(), mujoco.mjtTexture
        colours = np.uint8([[(255, 0, 0), (0, 255, 0)], [(0, 0, 255), (255, 0, 0)]])
        square = colours.repeat(32, axis=0).repeat(32, axis=1)
        cube = np.vstack([np.roll(square, face, axis=2) for face in range(6)])
        for name, kind, image in (
            ("flat", kinds.mjTEXTURE_2D, square),
            ("cube", kinds.mjTEXTURE_CUBE, cube),
        ):
            texture = spec.add_texture(
                name=name, type=kind, width=64, height=len(image), nchannel=3
            )
            texture.data = image.tobytes()
            spec.add_material(name=name).textures[mujoco.mjtTextureRole.mjTEXROLE_RGB] = name
        corners = 0.7 * np.vstack([np.zeros(3), np.eye(3)])
        faces, uvs = [0, 2, 1, 0, 1, 3, 0, 3, 2, 1, 2, 3], [0.1, 0.1, 0.9, 0.2, 0.2, 0.9, 0.8, 0.8]
        spec.add_mesh(name="wedge", uservert=corners.ravel(), userface=faces, usertexcoord=uvs)
        for kind, size, pos, material in (
            ("PLANE", (2, 1.5, 1), (0, 0, -0.5), "flat"),
            ("BOX", (0.4, 0.4, 0.3), (-1, 0, 0), "cube"),
            ("MESH", (1, 1, 1), (0.6, -0.5, 0), "flat"),
        ):
            geom = spec.worldbody.add_geom(
                size=size, pos=pos, material=material, contype=0, conaffinity=0
            )
            geom.type, geom.meshname = (
                getattr(mujoco.mjtGeom, f"mjGEOM_{kind}"),
                "wedge" * (kind == "MESH"),
            )
        return spec


def test_a_mesh_is_recorded_without_opengl(monkeypatch):
    monkeypatch.setitem(opengl._BACKENDS, opengl.sys.platform, ("disable",))
    episode = jaxenv.record(jaxenv.make(Meshed(speed=1.0)), idle, KEY).episode()
    assert_same(puck_x(decode(episode.save("mesh.mp4", **SIZE))[0]), episode.qpos[:, 0], atol=0.06)


@pytest.mark.usefixtures("needs_opengl")
def test_textures_lie_where_mujocos_renderer_puts_them():
    env = jaxenv.make(Textured())
    ours, theirs, ids = (
        jaxenv.draw(env, env.reset(KEY), camera=CAMERA, shadows=False, **SIZE, **options)
        for options in ({}, {"renderer": "opengl"}, {"renderer": "opengl", "mode": "segmentation"})
    )
    for geom in range(3):
        assert len(set(ours[ids == geom].argmax(axis=-1))) == 3
        assert (ours.argmax(axis=-1) == theirs.argmax(axis=-1))[ids == geom].mean() > 0.88


class Veiled(Puck):
    def markers(self, buffers):
        poses = jnp.array([(0, 0, 0), (1.0, 0, 0)]), jnp.eye(4)[np.array([0, 0])]
        return [
            jaxenv.Marker.ghost(*poses, rgb=(0, 1, 0)),
            jaxenv.Marker.box((0, -0.5, 0), (0.5, 0.01, 0.5), rgb=(0, 0, 1), opacity=0.5),
        ]


def test_a_translucent_marker_shows_what_is_behind_it_and_a_ghost_is_in_colour_alone():
    env = jaxenv.make(Veiled(spread=0))
    image, ids = (jaxenv.draw(env, env.reset(KEY), mode=x, **SIZE) for x in ("rgb", "segmentation"))
    assert set(ids.ravel()) == {-1, 2}
    (red, _, blue), (beside, *_) = image[35, 50].astype(int), image[22, 50]
    assert min(red, blue) > 100
    assert image[35, 50, 1] < 0.6 * image[22, 50, 1]
    assert beside > 100
    ghost, sky = image[35, 78].astype(int), image[35, 22].astype(int)
    assert ghost[0] < sky[0] - 20
    assert ghost[1] > ghost[0] + 20


def test_the_cups_string_is_drawn_from_the_cup_to_the_ball():
    env = jaxenv.make("ball-in-cup-catch", engine="mujoco")
    state, data = env.reset(KEY), mujoco.MjData(env.mj_model)
    data.qpos = state.physics.qpos
    mujoco.mj_forward(env.mj_model, data)
    middle = data.wrap_xpos[0].reshape(2, 3).mean(axis=0)
    view = {
        "camera": jaxenv.Camera(eye=middle - (0, 0.1, 0), target=middle),
        "width": 9,
        "height": 9,
    }
    with_it, without = (jaxenv.draw(env, state, details=x, **view)[4, 4] for x in (True, False))
    assert int(with_it.sum()) < 0.85 * without.sum()


@pytest.mark.usefixtures("needs_opengl")
def test_both_renderers_place_the_camera_alike():
    env = jaxenv.make(Gallery())
    ours, theirs = (
        jaxenv.draw(env, env.reset(KEY), camera=CAMERA, mode="depth", renderer=renderer, **SIZE)
        for renderer in ("raycast", "opengl")
    )
    assert np.isclose(ours, theirs, rtol=0, atol=0.02).mean() > 0.95


class Flat(Puck):
    def scene(self):
        spec = super().scene()
        spec.camera("front").proj = mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC
        return spec


def test_without_opengl_one_message_says_what_to_install_before_any_work(monkeypatch, tmp_path):
    monkeypatch.delenv("MUJOCO_GL", raising=False)
    monkeypatch.setitem(opengl._BACKENDS, opengl.sys.platform, ("disable",))
    env = jaxenv.make(Flat(mass=7.0))
    for work in (lambda: jaxenv.train(env, out="run"), lambda: jaxenv.Recorder(env, "videos")):
        with pytest.raises(RuntimeError, match="apt-get install libosmesa6"):
            work()
    assert list(tmp_path.iterdir()) == []


def test_the_ray_caster_refuses_a_camera_that_it_would_draw_wrongly():
    with pytest.raises(ValueError, match="not a perspective"):
        jaxenv.with_pixels(jaxenv.make(Flat()))
