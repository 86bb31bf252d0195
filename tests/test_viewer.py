"""The live viewer: what it does to the envs, its page in a real browser, and its command."""

import contextlib
import importlib
import signal
import socket
import subprocess
import sys
import threading
import urllib.request

import jax
import mujoco
import numpy as np
import psutil
import pytest
from browser import eventually, open_page, screenshot

import jaxenv
from jaxenv._util.quaternions import multiply, quat_from_yaw, wrap_angle, yaw_of
from jaxenv.cli import main
from jaxenv.physics.poses import place
from jaxenv.training.pretrained import folder_of
from jaxenv.viewer.checkpoints import Checkpoints
from jaxenv.viewer.goals import goal_field, moved_goal
from jaxenv.viewer.session import Held, Session

pytestmark = pytest.mark.slow
KEY = jax.random.key(0)
MARKUP = "<img src=x onerror=\"document.title='run'\">"


def idle(env):
    return Held(np.zeros(env.action_size, np.float32))


@contextlib.contextmanager
def viewing(env, policy=None, **size):
    """Yields the session, the browser's page, and the viewer's."""
    pytest.importorskip("viser")
    from jaxenv.render.browser.server import serving
    from jaxenv.viewer.page import Page

    session, stop = Session(env, policy or idle(env), KEY, 1), threading.Event()
    with serving() as server:
        viewer = Page(server, session, env.task.model, policy is None)

        def run():
            while not stop.is_set():
                viewer.tick()

        (thread := threading.Thread(target=run)).start()
        try:
            with open_page(f"http://127.0.0.1:{server.get_port()}", 800, 300) as (page, asked):
                yield session, page
                assert thread.is_alive()
                assert all("127.0.0.1" in url or url.startswith("data:") for url in asked)
        finally:
            stop.set()
            thread.join()


def field(page, label):
    row = f"xpath=//label[normalize-space()='{label}']/ancestor::div[.//input][1]"
    return page.locator(row).locator("input:not([type=hidden])").last


def press(locator):
    locator.dispatch_event("click")  # a real click waits for several frames, drawn in software


def test_a_session_has_the_episodes_of_a_rollout():
    env = jaxenv.autoreset(jaxenv.make("cartpole-classic", engine="mujoco"))
    session, rewards, ends = Session(env, jaxenv.random_policy(env), KEY, 3), [], []
    for _ in range(80):
        session.step()
        rewards.append(session.state.reward)
        ends.append(session.state.terminated)
    _, steps = jaxenv.rollout(env, jaxenv.random_policy(env), KEY, num_envs=3, num_steps=80)
    assert np.sum(ends) > 3
    np.testing.assert_array_equal(ends, steps.terminated)
    np.testing.assert_allclose(rewards, steps.reward)


def test_a_push_gives_the_robot_that_velocity_and_contacts_are_at_its_feet():
    env = jaxenv.make("go2-joystick", engine="mujoco", playback=True)
    session, model = Session(env, idle(env), KEY, 2), env.task.model
    for _ in range(40):
        session.step()

    def velocity(index):
        data = mujoco.MjData(model)
        data.qpos, data.qvel = session.state.physics.qpos[index], session.state.physics.qvel[index]
        mujoco.mj_forward(model, data)
        mujoco.mj_subtreeVel(model, data)
        return data.subtree_linvel[1].copy()

    before = np.array([velocity(0), velocity(1)])
    session.push(1, 1, np.array([0.5, -0.2, 0]))
    change = np.array([velocity(0), velocity(1)]) - before
    np.testing.assert_allclose(change, [[0, 0, 0], [0.5, -0.2, 0]], atol=1e-5)
    points = session.contacts(1, mujoco.MjData(model))
    feet = session.state.physics.readings["foot_position"][1].reshape(4, 3)
    np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(feet[:, 0]), atol=2e-3)


@pytest.mark.parametrize(
    "name", ["panda-lift", "anymal-navigate", "shadow-reorient", "reacher-easy"]
)
def test_a_goal_follows_its_handle(name):
    env = jaxenv.make(name, engine="mujoco")
    state, model = env.reset(KEY), env.task.model
    poses = place(model, mujoco.MjData(model), state.physics.placement)
    which, shift, turn = goal_field(state.buffers), np.array([0.03, -0.02, 0]), quat_from_yaw(0.7)
    old, origin = getattr(state.buffers, which), env.task.markers(state.buffers)[0].pos
    shift *= name != "shadow-reorient"
    new = moved_goal(env.task, poses, state.buffers, origin + shift, turn, model, which)
    if name == "shadow-reorient":
        expected = multiply(turn, old)
    else:
        expected = old + np.r_[shift[:2], 0.7 * (name == "anymal-navigate")][: len(old)]
    np.testing.assert_allclose(new, expected, atol=1e-3)


def test_the_go2_is_drawn_steered_paused_stepped_pushed_and_reset():
    run = jaxenv.load_pretrained("go2-joystick", engine="mujoco")
    env = run.env.replace(playback=True, command=(0.0, 0.0, 0.0), episode_length=100_000)
    with viewing(env, run.policy) as (session, page):

        def root():
            return np.asarray(session.state.physics.qpos[0, :7])

        def over_two_seconds():
            """How far it goes ahead, and how far it turns."""
            start, time = root(), session.seconds
            eventually(lambda: session.seconds > time + 2)
            (x, y), heading = (root() - start)[:2], yaw_of(start[3:])
            return x * np.cos(heading) + y * np.sin(heading), wrap_angle(
                yaw_of(root()[3:]) - heading
            )

        field(page, "Paused").wait_for(state="attached")
        np.testing.assert_allclose(over_two_seconds(), 0, atol=0.15)
        field(page, "Forward (m/s)").fill("-0.8")
        eventually(lambda: session.held)
        assert over_two_seconds()[0] < -1

        def shows_the_green_arrow():
            red, green, blue = np.moveaxis(screenshot(page)[:, :380], -1, 0)
            return (green > np.maximum(red, blue) + 40).sum() > 20

        eventually(shows_the_green_arrow)
        press(page.get_by_role("button", name="Step"))
        eventually(field(page, "Paused").is_checked)
        time, speed = session.seconds, session.state.physics.qvel[0, 1]
        press(page.get_by_role("button", name="+y"))
        eventually(lambda: session.state.physics.qvel[0, 1] > speed + 0.4)
        press(page.get_by_role("button", name="Step"))
        eventually(lambda: session.seconds > time)
        assert session.seconds == pytest.approx(time + env.dt)
        press(field(page, "Steer"))
        eventually(lambda: not np.any(session.state.buffers.command.velocity))
        press(page.get_by_role("button", name="Reset"))
        eventually(lambda: field(page, "Episode").input_value().startswith("step 0,"))


def test_levels_and_playback_are_chosen_on_the_page():
    env = jaxenv.make("go1-stairs", engine="mujoco", terrain_level=0)
    with viewing(env) as (session, page):
        press(field(page, "Paused"))
        press(field(page, "Terrain level"))
        press(page.get_by_role("option", name="3: 8 cm"))
        lane = env.replace(terrain_level=3).reset(KEY).physics.qpos[1]
        eventually(lambda: abs(session.state.physics.qpos[0, 1] - lane) < 2)
        press(field(page, "Playback"))
        mass = env.task.model.body_mass
        eventually(lambda: np.allclose(session.state.model_params["body_mass"][0], mass))


class Slider(jaxenv.Task):
    name: str = MARKUP

    def scene(self):
        spec = mujoco.MjSpec()
        body = spec.worldbody.add_body(name=f"a/{MARKUP}")
        body.add_joint(name="x", type=mujoco.mjtJoint.mjJNT_SLIDE, axis=(1, 0, 0), damping=1000)
        body.add_geom(size=(0.3, 0, 0))
        spec.add_actuator(name=MARKUP, target="x", trntype=mujoco.mjtTrn.mjTRN_JOINT)
        return spec

    def begin(self, key, persistent):
        return jaxenv.Start()

    def observe(self, now, key):
        return now.physics.qpos

    def reward_terms(self, before, now):
        return {f"term {MARKUP}": now.action[0]}

    def metrics(self, before, now):
        return {f"metric {MARKUP}": now.physics.qpos}


def test_sliders_act_plots_show_a_drag_pushes_and_names_stay_text():
    with viewing(jaxenv.make(Slider(), engine="mujoco", episode_length=10**6)) as (session, page):
        page.locator("label", has_text=MARKUP).wait_for()
        eventually(lambda: screenshot(page)[150, 200].std() < 8)  # the grey ball, not the sky
        page.keyboard.down("Control")
        page.mouse.move(200, 150)
        page.mouse.down()
        page.mouse.move(300, 150, steps=3)
        page.mouse.up()
        page.keyboard.up("Control")
        eventually(lambda: session.state.physics.qpos[0, 0] > 0.01)
        row = page.locator("label", has_text=MARKUP).locator("xpath=ancestor::div[.//input][1]")
        row.locator("input:not([type=hidden])").last.fill("0.5")
        eventually(lambda: session.state.reward[0] == 0.5)
        page.get_by_role("tab", name="Plots").click(force=True)
        for kind in ("term", "metric"):
            page.get_by_text(f"{kind} {MARKUP}").wait_for(state="attached")
        assert page.title() != "run"
        assert not page.locator("img[src=x]").count()


def test_new_checkpoints_are_picked_up(no_curves):
    env = jaxenv.make("cartpole-classic", engine="mujoco")
    options = {"total_steps": 1024, "out": "run", "eval_video": False, "progress": False}
    run = jaxenv.train(env, jaxenv.PPO(num_envs=16), **options)
    news = Checkpoints(jaxenv.load_run("run", checkpoint="latest"), "latest")
    news.new_policy()
    assert news.new_policy() is None
    jaxenv.resume(run.folder, total_steps=2048)
    later, obs = jaxenv.load_run("run", checkpoint="latest"), env.reset(KEY).obs
    assert news.new_policy()(obs, KEY) == later.policy(obs, KEY) != run.policy(obs, KEY)
    assert news.step == later.step > run.step


def test_a_folder_with_only_a_best_agent_is_not_waited_for(monkeypatch):
    pytest.importorskip("viser")
    served = []
    monkeypatch.setattr(
        importlib.import_module("jaxenv.viewer.view"), "serve", lambda *x: served.append(x)
    )
    monkeypatch.setattr("time.sleep", pytest.fail)
    assert main(["view", str(folder_of("panda-reach")), "--engine", "mujoco"]) == 0
    assert served[0][1] is not None


def test_the_command_listens_on_loopback_beside_a_taken_port_and_ends_on_ctrl_c():
    pytest.importorskip("viser")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        flags = f"view pendulum-swingup --engine mujoco --envs 2 --port {port}".split()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-m", "jaxenv", *flags], **pipes) as process:
            try:
                line = process.stdout.readline()
                assert f"port {port} is not free" in line
                assert urllib.request.urlopen(line.split()[1]).status == 200
                sockets = psutil.Process(process.pid).net_connections()
                assert {x.laddr.ip for x in sockets if x.status == "LISTEN"} == {"127.0.0.1"}
                process.send_signal(signal.SIGINT)
                assert (*process.communicate(timeout=60), process.returncode) == ("", "", 0)
            finally:
                process.kill()


@pytest.mark.parametrize(
    ("flags", "cause"), [("--port 70000", "at most 65535"), ("--envs 65", "at most 64")]
)
def test_bad_flags_are_refused(flags, cause, capsys):
    pytest.importorskip("viser")
    assert main(["view", "pendulum-swingup", "--engine", "mujoco", *flags.split()]) == 1
    assert cause in capsys.readouterr().err


def test_a_host_that_cannot_be_had_is_refused_and_no_tunnel_is_opened(monkeypatch):
    pytest.importorskip("viser")
    from jaxenv.render.browser.server import serving

    monkeypatch.setattr("viser._viser.ViserTunnel", pytest.fail)
    with serving() as server:
        assert server.request_share_url() is None

    def refuse(*args, **options):
        raise OSError("Cannot assign requested address")

    monkeypatch.setattr(socket, "create_server", refuse)
    with pytest.raises(ValueError, match="an address of this machine"):
        jaxenv.view(jaxenv.make("pendulum-swingup", engine="mujoco"))
