"""The viewer's page, and the loop that keeps it in real time."""

import time
from typing import Any

import jax
import mujoco
import numpy as np
import viser

from jaxenv._util.tree import key_words
from jaxenv.core.env import task_name
from jaxenv.render.browser.frames import Frames, frames_of
from jaxenv.render.browser.stage import WORLD, Stage
from jaxenv.viewer.checkpoints import Checkpoints
from jaxenv.viewer.controls import Controls
from jaxenv.viewer.plots import Plots
from jaxenv.viewer.session import Session

_SPEEDS = {f"{x:g}x": x for x in (0.1, 0.25, 0.5, 1, 2, 4)}
_FRAME_TIME, _PLOT_TIME = 1 / 60, 0.25  # s
_LONGEST_WAIT = 0.1  # s of stepping between two pictures; a slower env falls behind real time
_RED = (230, 40, 40)


class Page:
    def __init__(
        self,
        server: viser.ViserServer,
        session: Session,
        model: mujoco.MjModel,
        by_hand: bool,
        checkpoints: Checkpoints | None = None,
    ) -> None:
        self._server, self._session, self._checkpoints = server, session, checkpoints
        self._drawn, self._simulated = mujoco.MjData(model), mujoco.MjData(session.env.task.model)
        first, gui = self._frames(), server.gui
        self._stage = Stage(server, model, first)
        self._controls = controls = Controls(server, session, self._stage, first, by_hand)
        self._points = server.scene.add_point_cloud(
            f"{WORLD}/contacts",
            np.zeros((0, 3)),
            _RED,
            point_size=0.06 * self._stage.size,
            point_shape="circle",
            precision="float32",
        )
        gui.set_panel_label(task_name(session.env))
        gui.main_panel.dock_right()
        self._status = gui.add_text("Episode", "", disabled=True)
        self._trained = gui.add_text("Trained for", "", disabled=True, visible=bool(checkpoints))
        self._paused = gui.add_checkbox("Paused", False)
        buttons = gui.add_button_group("Envs", ("Step", "Reset"))
        buttons.on_click(controls.later(lambda _: self._press(buttons.value)))
        self._speed = gui.add_dropdown("Speed", [*_SPEEDS], initial_value="1x")
        tabs = gui.add_tab_group()
        with tabs.add_tab("Controls"):
            self._follows = gui.add_checkbox("Follow", True)
            self._contacts = gui.add_checkbox("Contacts", False)
            for box in (self._follows, self._contacts):
                box.on_update(controls.later(lambda _: None))  # which redraws
            controls.add_sections()
        with tabs.add_tab("Plots"):
            self._plots = Plots(gui, session.state, session.env.dt)
        self._owed, self._last, self._plotted = 0.0, time.monotonic(), 0.0
        self._step()  # which compiles

    def tick(self) -> None:
        """Takes the steps that have come due, and draws. The envs wait while nobody looks."""
        is_changed, now = self._controls.attend(), time.monotonic()
        if self._server.get_clients() and not self._paused.value:
            self._owed += min(now - self._last, 2 * _LONGEST_WAIT) * _SPEEDS[self._speed.value]
        self._last = now
        while self._owed >= (dt := self._session.env.dt):
            self._step()
            is_changed = True
            self._owed = self._owed - dt if time.monotonic() < now + _LONGEST_WAIT else 0.0
        if is_changed:
            self._draw()
        if now > self._plotted + _PLOT_TIME:
            self._plotted = now
            self._report()
        time.sleep(max(now + _FRAME_TIME - time.monotonic(), 0.001))

    def _press(self, button: str) -> None:
        if button == "Reset":
            self._session.reset()
        else:
            self._paused.value = True
            self._step()

    def _step(self) -> None:
        self._session.step()
        self._plots.add(self._session.seconds, self._session.state)

    def _frames(self) -> Frames:
        state = self._session.state
        moment = jax.device_get((state.physics.placement, jax.tree.map(key_words, state.buffers)))
        return frames_of(self._session.env.task, self._drawn, *moment)

    def _draw(self) -> None:
        session, frames = self._session, self._frames()
        points: Any = [np.zeros((0, 3))]
        for index, offset in enumerate(self._stage.offsets if self._contacts.value else ()):
            points.append(session.contacts(index, self._simulated) + offset)
        self._stage.follows = self._follows.value
        with self._server.atomic():
            self._stage.show(frames)
            self._controls.follow(frames)
            self._points.points = np.vstack(points)

    def _report(self) -> None:
        state = self._session.state
        steps, earned = (np.asarray(x)[0] for x in (state.episode_steps, state.episode_return))
        self._status.value = f"step {steps}, return {earned:.1f}"
        self._plots.show()
        if self._checkpoints:
            if (policy := self._checkpoints.new_policy()) is not None:
                self._session.use(policy)
            self._trained.value = f"{self._checkpoints.step:,} steps"
