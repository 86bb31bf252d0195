"""Video files: their timing, layout, names and failures."""

import base64
import concurrent.futures
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import IPython
import mediapy
import numpy as np
import PIL.Image
import pytest
from toys import KEY, TINY, Puck, assert_same, decode, idle, puck_x

import jaxenv
from jaxenv._util.files import safe_name
from jaxenv.render import overlay, video
from jaxenv.render.overlay import with_overlay
from jaxenv.render.renderer import Renderer


@pytest.fixture(scope="module")
def recording():
    env = jaxenv.make(Puck(spread=0.3, speed=1.5, lifetimes=(2, 11)))
    return jaxenv.record(env, idle, KEY, num_envs=3)


@pytest.fixture(scope="module")
def episode():
    return jaxenv.record(jaxenv.make(Puck(speed=1.5)), idle, KEY).episode()


@pytest.fixture
def no_drawing(monkeypatch):
    monkeypatch.setattr(Renderer, "__call__", lambda *_: pytest.fail("drew before refusing"))


def test_playback_is_in_real_time_at_about_30_frames_a_second():
    env = jaxenv.make("cartpole-balance", episode_length=100)
    frames, fps = decode(jaxenv.record(env, idle, KEY).save(".", **TINY)[0])
    assert (len(frames), fps) == (35, pytest.approx(100 / 3, abs=0.01))


def test_a_stride_keeps_the_first_and_the_terminal_frame(episode):
    frames, fps = decode(episode.save("a.mp4", frame_stride=3, **TINY))
    assert_same(puck_x(frames), episode.qpos[[0, 3, 6, 8], 0], atol=0.05)
    assert fps == pytest.approx(10 / 3, abs=0.01)
    assert decode(episode.save("slow.mp4", fps=2, **TINY))[1] == 2


def test_each_tile_of_a_grid_runs_to_its_own_end(recording):
    (path,) = recording.save(".", grid=True, **TINY)
    frames, episodes = decode(path)[0], recording.episodes()
    longest = max(episode.length for episode in episodes)
    assert frames.shape == (longest + 1, 96, 192, 3)
    assert min(episode.length for episode in episodes) < longest
    tiles = [frames[:, :48, :96], frames[:, :48, 96:], frames[:, 48:, :96]]
    for tile, episode in zip(tiles, episodes, strict=True):
        held = np.minimum(np.arange(longest + 1), episode.length)
        assert_same(puck_x(tile), episode.qpos[held, 0], atol=0.05)


def test_several_cameras_stand_side_by_side(episode):
    cameras = ["top", jaxenv.Camera(eye=(0, -3, 0)), jaxenv.Camera(eye=(0, -3, 0), track="puck")]
    top, fixed, tracking = np.split(episode.frames(camera=cameras, **TINY), 3, axis=2)
    assert_same(2 * puck_x(top), episode.qpos[:, 0], atol=0.1)
    assert_same(puck_x(fixed), episode.qpos[:, 0], atol=0.04)
    assert_same(puck_x(tracking), np.zeros(9), atol=0.01)


def test_each_overlay_shows_its_own_step_and_env(recording, monkeypatch):
    shown, draw = [], overlay.with_overlay
    monkeypatch.setattr(overlay, "with_overlay", lambda *a: (shown.append(a[1]), draw(*a))[1])
    for episode in recording.episodes():
        shown.clear()
        frames, plain = episode.frames(overlay=["x", "alive"], **TINY), episode.frames(**TINY)
        paid = [
            {"step": t, "reward": 1, "return": t, "x": x, "alive": 1}
            for t, x in enumerate(episode.qpos[:, 0])
        ]
        assert_same(shown, [dict.fromkeys(paid[0], 0) | {"x": np.nan}, *paid[1:]])
        assert (frames != plain).any(axis=(1, 2, 3)).all()


def test_an_overlay_tells_a_term_from_a_metric_of_the_same_name(monkeypatch):
    shown = []
    monkeypatch.setattr(
        overlay, "with_overlay", lambda frame, values: (shown.append(values), frame)[1]
    )
    terms = dict.fromkeys(("reward", "success"), jaxenv.Term(lambda *_: 5))
    episode = jaxenv.record(jaxenv.make(Puck(), extra_terms=terms), idle, KEY).episode()
    episode.frames(overlay=list(terms), **TINY)
    expected = {"step": 1, "reward": 11, "return": 11, "term/reward": 5, "term/success": 5}
    assert shown[1] == expected | {"metric/success": 0}


def test_a_gif_has_every_frame_at_the_right_pace(recording):
    path = recording.save(".", format="gif", **TINY)[0]
    with PIL.Image.open(path) as gif:
        assert (gif.format, gif.size, gif.info["duration"]) == ("GIF", (96, 48), 100)
        assert gif.n_frames == recording.episode().length + 1


@pytest.mark.parametrize("size", [(33, 21), (1, 1)])
def test_odd_sizes_work(episode, size):
    frames, _ = decode(episode.save("odd.mp4", width=size[0], height=size[1]))
    assert frames.shape == (9, size[1], size[0], 3)


def test_nothing_is_overwritten_unless_asked(episode):
    Path("a.mp4").write_text("precious")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        paths = list(pool.map(lambda _: episode.save("a.mp4", **TINY), range(4)))
    assert sorted(path.name for path in paths) == [f"a-{n}.mp4" for n in (2, 3, 4, 5)]
    assert Path("a.mp4").read_text() == "precious"
    assert len(decode(episode.save("a.mp4", overwrite=True, **TINY))[0]) == 9
    assert len(list(Path().iterdir())) == 5


@pytest.mark.slow
def test_a_new_process_with_no_ffmpeg_on_its_path_adds_to_a_folder(recording):
    before = {path: path.read_bytes() for path in recording.save(".", name="a", **TINY)}
    script = f"""
import jax, jaxenv
env = jaxenv.make("cartpole-classic")
jaxenv.record(env, jaxenv.random_policy(env), jax.random.key(0)).save(".", name="a", **{TINY})
"""
    subprocess.run([sys.executable, "-c", script], check=True, env={"PATH": ""})
    assert {path: path.read_bytes() for path in before} == before
    assert len(decode("a_env0_ep0-2.mp4")[0]) > 2


@pytest.mark.parametrize(
    "name", ["../../up", "-y $(x); `y`", "a/b\\c:d\0", "é" * 500, "", ".", "%03d", 7]
)
def test_any_name_is_safe(recording, name, tmp_path):
    paths = recording.save("out: 100%", name=name, only="failure", **TINY)
    assert [path.absolute() for path in paths] == sorted(tmp_path.rglob("*.mp4"))
    assert all(path.parent == Path("out: 100%") for path in paths)
    assert re.fullmatch(r"\w[\w-]*", safe_name(str(name)))
    assert len(decode(paths[0].absolute())[0]) > 1


@pytest.mark.parametrize("size", [16, 640])
def test_an_encoder_failure_raises_its_message_and_leaves_no_file(episode, size, monkeypatch):
    video.use_working_ffmpeg()
    broken = Path("ffmpeg").absolute()
    broken.write_text(
        '#!/bin/sh\nfor last; do :; done; echo half > "$last"; echo no disk >&2; exit 1'
    )
    broken.chmod(0o755)
    monkeypatch.setattr(mediapy._config, "ffmpeg_name_or_path", broken)
    with pytest.raises(RuntimeError, match="no disk"):
        episode.save("videos/a.mp4", width=size, height=size)
    assert list(Path("videos").iterdir()) == []


@pytest.mark.slow
def test_memory_does_not_grow_with_the_video():
    def peak(steps):
        episode = jaxenv.record(
            jaxenv.make(Puck(episode_length=steps, lifetimes=(999, 999))), idle, KEY
        ).episode()
        episode.save("warm.mp4", frame_stride=steps, **options)
        tracemalloc.start()
        episode.save("a.mp4", **options)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    options = TINY | {"width": 320, "height": 240}
    assert peak(300) - peak(30) < 10 * 320 * 240 * 3


def test_show_embeds_the_video_in_a_notebook(episode, monkeypatch):
    with pytest.raises(RuntimeError, match="needs a notebook"):
        episode.show(**TINY)
    pages = []
    monkeypatch.setattr(IPython, "get_ipython", object)
    monkeypatch.setattr(IPython.display, "display", pages.append)
    episode.show(**TINY)
    Path("shown.mp4").write_bytes(base64.b64decode(re.search('base64,(.*?)"', pages[0].data)[1]))
    assert len(decode("shown.mp4")[0]) == 9


@pytest.mark.usefixtures("no_drawing")
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"camera": "side"}, "Choose from: front, top"),
        ({"camera": jaxenv.Camera(track="pucks")}, "Did you mean 'puck'"),
        ({"camera": []}, "at least one"),
        ({"widht": 3}, "Did you mean 'width'"),
        ({"width": 0}, "at least 1"),
        ({"width": 5000}, "at most 4096"),
        ({"width": 4096, "camera": ["top"] * 3}, "the limit is 8192"),
        ({"format": "avi"}, "gif, html, mp4"),
        ({"format": "gif", "fps": 100}, "at most 50"),
        ({"fps": 0}, "positive"),
        ({"frame_stride": 0}, "at least 1"),
        ({"overlay": ["alvie"]}, "Did you mean 'alive'"),
        ({"overlay": 1}, "True or a list"),
        ({"only": "successes"}, "Did you mean 'success'"),
        ({"mode": "depth"}, "episode.frames"),
        ({"renderer": "gl"}, "opengl"),
    ],
)
def test_bad_options_are_refused_before_anything_is_made(recording, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        recording.save("videos", **options)
    assert not Path("videos").exists()


@pytest.mark.usefixtures("no_drawing")
def test_other_bad_requests_are_refused_before_drawing(recording, episode):
    Path("file").touch()
    for folder in ("file", "file/below"):
        with pytest.raises(OSError, match="Cannot write in"):
            recording.save(folder)
        with pytest.raises(OSError, match="Cannot write in"):
            jaxenv.Recorder(recording.env, folder)
    with pytest.raises(ValueError, match=r"ends in \.mp4"):
        episode.save("videos")
    with pytest.raises(ValueError, match="takes a folder"):
        recording.save("walk.gif")
    with pytest.raises(ValueError, match="leave out fps"):
        episode.frames(fps=3)
    with pytest.raises(ValueError, match="the limit is 2"):
        episode.frames(width=4096, height=4096, camera=["top"] * 8)
    with pytest.raises(ValueError, match=r"metrics\['success'\]"):
        jaxenv.Recorder(jaxenv.make("cartpole-classic"), ".", only="success")


@pytest.mark.parametrize("names", [("größe", "grüße"), ("сила", "цель"), ("速度", "高度")])
def test_an_overlay_tells_names_apart_in_any_script(names):
    first, second = (
        with_overlay(np.zeros((90, 160, 3), np.uint8), {x: np.ones(())}) for x in names
    )
    assert (first != second).any()
