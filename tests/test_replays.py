"""3D replays, against MuJoCo's own geometry and in a real browser."""

import html
import sys
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest
from browser import eventually, open_page, screenshot
from scipy.spatial.transform import Rotation

import jaxenv
from jaxenv.cli import main

KEY = jax.random.key(0)
slow = pytest.mark.slow

SHAPES = """
<mujoco>
  <asset>
    <mesh name="wedge" vertex="0 0 0  .3 0 0  0 .2 0  0 0 .1"/>
    <hfield name="hill" nrow="2" ncol="3" size=".4 .3 .2 .1" elevation="0 1 .2 .7 0 .9"/>
  </asset>
  <worldbody>
    <body pos="0 0 1" euler="10 20 30"><freejoint/><geom {} pos=".1 0 .2" euler="40 10 0"/></body>
  </worldbody>
</mujoco>
"""


@pytest.fixture
def viser():
    return pytest.importorskip("viser")


def recorded(name, **options):
    env = jaxenv.make(name, engine="mujoco")
    return jaxenv.record(env, jaxenv.random_policy(env), KEY, **options)


@slow
@pytest.mark.parametrize(
    "geom",
    [
        *(f'type="{kind}" size=".1 .2 .3"' for kind in ("box", "ellipsoid")),
        *(f'type="{kind}" size=".1 .25"' for kind in ("capsule", "cylinder")),
        'type="sphere" size=".2"',
        'type="mesh" mesh="wedge"',
        'type="hfield" hfield="hill"',
    ],
)
def test_triangles_lie_where_mujocos_rays_hit_and_face_outward(geom, viser):
    from jaxenv.render.browser.solids import solids

    text = SHAPES.format(geom)
    model = mujoco.MjModel.from_xml_string(text.replace("<freejoint/>", ""))
    mujoco.mj_forward(model, data := mujoco.MjData(model))
    (solid,) = solids(model)
    turn, is_real = data.xmat[1].reshape(3, 3), solid.mesh.area_faces > 1e-9
    centres = data.xpos[1] + solid.mesh.triangles_center[is_real] @ turn.T
    for centre, normal in zip(centres, solid.mesh.face_normals[is_real] @ turn.T, strict=True):
        distance = mujoco.mj_ray(model, data, centre + 0.02 * normal, -normal, None, 1, -1, None)
        assert distance == pytest.approx(0.02, abs=0.005)


@slow
@pytest.mark.parametrize("name", ["go2-joystick", "g1-track", "panda-lift"])
def test_nodes_compose_to_mujocos_poses_in_each_place_of_a_grid(name, viser):
    from jaxenv.render.browser.frames import frames_of
    from jaxenv.render.browser.server import serving
    from jaxenv.render.browser.stage import Stage

    env = jaxenv.make(name, engine="mujoco")
    model, data = env.task.model, mujoco.MjData(env.task.model)
    states = [jax.vmap(env.reset)(jax.random.split(key, 3)) for key in jax.random.split(KEY)]
    first, second = (frames_of(env.task, data, x.physics.placement, x.buffers) for x in states)
    with serving() as server:
        stage = Stage(server, model, first)
        stage.show(second)
        for node, index, body in stage.parts:
            points, path = np.eye(3), node.name
            while path != "/world":
                frame = server.scene.get_handle_by_name(path)
                points = Rotation.from_quat(frame.wxyz, scalar_first=True).apply(points)
                points, path = points + frame.position, path.rpartition("/")[0]
            data.qpos[:] = states[1].physics.qpos[index]
            mujoco.mj_kinematics(model, data)
            expected = data.xpos[body] + data.xmat[body].reshape(3, 3).T + stage.offsets[index]
            np.testing.assert_allclose(points, expected, atol=3e-3)
    assert len(np.unique(stage.offsets, axis=0)) == 3


@slow
def test_a_replay_is_drawn_scrubbed_and_orbited_with_no_network(viser):
    env = jaxenv.make("pendulum-swingup", engine="mujoco", episode_length=50)
    episode = jaxenv.record(env, lambda obs, key: np.ones(1), KEY).episode()
    path = episode.save("swing.html")

    def pole():
        """The middle of what is orange, and its area."""
        red, _, blue = np.moveaxis(screenshot(page)[:-50], -1, 0)
        points = np.argwhere(red > blue + 50)
        return (*points.mean(axis=0), len(points)) if len(points) > 30 else None

    def moves_from(old):
        return eventually(
            lambda: (new := pole()) and np.abs(np.subtract(new, old)).max() > 8 and new
        )

    with open_page(path.absolute().as_uri(), 480) as (page, asked):
        clock = page.locator("input").first
        clock.fill("0")
        start = eventually(pole)
        clock.fill("0.4")
        later = moves_from(start)
        page.mouse.move(100, 100)
        page.mouse.down()
        page.mouse.move(200, 100, steps=2)
        page.mouse.up()
        moves_from(later)
    assert {url.partition(":")[0] for url in asked} <= {"file", "blob", "data"}


@slow
def test_twenty_seconds_of_the_go2_are_under_5_mb_and_nothing_is_overwritten(viser, capfd):
    for _ in range(2):
        assert main(["record", "go2-joystick", "--format", "html", "--engine", "mujoco"]) == 0
    paths = capfd.readouterr().out.splitlines()
    assert [Path(x).name for x in paths] == [f"go2-joystick_env0_ep0{x}.html" for x in ("", "-2")]
    assert Path(paths[0]).stat().st_size < 5e6


@slow
def test_episodes_of_different_lengths_share_a_grid_and_a_notebook_gets_the_page(
    viser, monkeypatch
):
    recording = recorded("cartpole-classic", num_envs=3)
    assert len({episode.length for episode in recording.episodes()}) > 1
    (path,) = recording.save("out", grid=True, format="html")
    assert path.name == "cartpole-classic_grid.html"

    shown = []
    monkeypatch.setattr("IPython.get_ipython", object)
    monkeypatch.setattr("IPython.display.display", shown.append)
    recording.episode().show(format="html")
    page = html.unescape(shown[0].data.split('srcdoc="')[1].split('"')[0])
    assert page.startswith(path.read_text(encoding="utf-8")[:100])


@slow
def test_what_a_replay_cannot_do_is_refused(viser, monkeypatch):
    episode = recorded("cartpole-classic").episode()
    with pytest.raises(ValueError, match="leave out width, overlay"):
        episode.save("a.html", width=100, overlay=True)
    monkeypatch.setattr("jaxenv.render.browser.replay.MOST_POSES", 5)
    with pytest.raises(ValueError, match="larger frame_stride"):
        episode.save("a.html")
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("command", "package", "extra"),
    [
        ("record --format html", "viser", "viewer"),
        ("view", "viser", "viewer"),
        ("collect --policy random --out a", "pyarrow", "lerobot"),
        ("collect --policy random --out a --format minari", "minari", "minari"),
    ],
)
def test_a_missing_extra_is_named_in_one_line(command, package, extra, monkeypatch, capsys):
    ours = ("jaxenv.render.browser.", "jaxenv.datasets.lerobot", "jaxenv.datasets.minari")
    for name in [x for x in sys.modules if x.startswith(ours)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    assert main([*command.split(), "pendulum-swingup", "--engine", "mujoco"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert f'pip install "jaxenv[{extra}]"' in line
    assert not list(Path().iterdir())
