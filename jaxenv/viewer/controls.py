"""The panel's sections that act on the envs. Each is there only for the tasks that it suits."""

import queue
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import viser

from jaxenv.physics.engine import on_host
from jaxenv.physics.names import names_in_order
from jaxenv.render.browser.frames import Frames
from jaxenv.render.browser.stage import WORLD, Stage
from jaxenv.sim2real import Command
from jaxenv.tasks import Joystick, Walking
from jaxenv.tasks.locomotion.curriculum import Curriculum
from jaxenv.tasks.names import action_names
from jaxenv.viewer.goals import goal_field, moved_goal
from jaxenv.viewer.session import Held, Session

_DIRECTIONS = {"+x": (1, 0, 0), "-x": (-1, 0, 0), "+y": (0, 1, 0), "-y": (0, -1, 0)}
_DRAG_RATE = 4.0  # m/s of a push for each metre dragged


class Controls:
    """Viser calls back on other threads, so each callback only queues what `attend` then does."""

    def __init__(
        self,
        server: viser.ViserServer,
        session: Session,
        stage: Stage,
        first: Frames,
        by_hand: bool,
    ) -> None:
        self._gui, self._scene = server.gui, server.scene
        self._session, self._stage, self._frames = session, stage, first
        self._requests: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._handle: Any = None
        self._by_hand, self._grabbed = by_hand, None

    def add_sections(self) -> None:
        task, buffers = self._session.env.task, self._session.state.buffers
        if hasattr(task, "playback"):
            self._add_playback()
        if isinstance(task, Walking) and task.terrain_heights:
            self._add_levels(task)
        if self._by_hand:
            self._add_actions()
        if isinstance(task, Joystick):
            self._add_command(task)
        if (field := goal_field(buffers)) and self._frames.shapes.types:
            self._add_goal(field)
        if self._stage.parts:
            self._add_push()

    def later(self, function: Callable[[Any], object]) -> Callable[[Any], Any]:
        """A callback for Viser. It is a coroutine, since those are called in order."""

        async def callback(event: Any) -> None:
            if event.client is not None:  # else it is a change that was made here
                self._requests.put(lambda: function(event))

        return callback

    def attend(self) -> bool:
        """Whether anything was asked for."""
        count = self._requests.qsize()
        for _ in range(count):
            self._requests.get()()
        return count > 0

    def follow(self, frames: Frames) -> None:
        """Keeps the goal's handle on its marker."""
        self._frames = frames
        if self._handle is not None and self._grabbed is None:
            self._handle.position, self._handle.wxyz = frames.shapes.pos[0, 0], (1, 0, 0, 0)

    def _add_playback(self) -> None:
        session: Any = self._session
        hint = "Without noise, random pushes or randomisation"
        box = self._gui.add_checkbox("Playback", session.env.task.playback, hint=hint)

        def switch(_: Any) -> None:
            session.env = session.env.replace(playback=box.value)
            session.reset()

        box.on_update(self.later(switch))

    def _add_levels(self, task: Walking) -> None:
        session, heights = self._session, task.terrain_heights
        labels = ["curriculum", *(f"{i}: {100 * x:g} cm" for i, x in enumerate(heights))]
        chosen = 0 if task.terrain_level is None else task.terrain_level + 1
        menu = self._gui.add_dropdown("Terrain level", labels, initial_value=labels[chosen])

        def choose(_: Any) -> None:
            level: Any = labels.index(menu.value) - 1
            session.env = session.env.replace(terrain_level=None)
            session.persistent = None if level < 0 else Curriculum(level)
            session.reset()

        menu.on_update(self.later(choose))

    def _add_actions(self) -> None:
        with self._gui.add_folder("Actions"):
            names = action_names(self._session.env)
            sliders = [self._gui.add_slider(name, -1.0, 1.0, 0.01, 0.0) for name in names]

        def move(_: Any) -> None:
            self._session.use(Held(np.array([x.value for x in sliders], np.float32)))

        for slider in sliders:
            slider.on_update(self.later(move))

    def _add_command(self, task: Joystick) -> None:
        ranges = {"Forward (m/s)": task.forward_speed, "Left (m/s)": task.sideways_speed}
        ranges |= {"Turn (rad/s)": task.yaw_rate} if task.heading is None else {}
        with self._gui.add_folder("Command"):
            box = self._gui.add_checkbox("Steer", False, hint="In place of the task's commands")
            sliders = [
                self._gui.add_slider(label, min(float(low), 0), max(float(high), 0.05), 0.05, 0.0)
                for label, (low, high) in ranges.items()
            ]

        def steer(event: Any) -> None:
            box.value = box.value or event.target is not box
            velocity: Any = np.r_[[x.value for x in sliders], 0][:3]
            brief: Any = 2 * self._session.env.dt  # so that the task's own commands come back
            if not box.value and task.command is not None:  # which is never drawn anew
                self._hold(True, command=Command.held(task.command), off_course=0)
            self._hold(box.value, command=Command(velocity, brief), off_course=0)

        for handle in (box, *sliders):
            handle.on_update(self.later(steer))

    def _add_goal(self, field: str) -> None:
        session = self._session
        with self._gui.add_folder("Goal"):
            box = self._gui.add_checkbox(
                "Move", False, hint="Holds the goal, and gives it a handle"
            )
        self._handle = handle = self._scene.add_transform_controls(
            f"{WORLD}/goal", 80, fixed=True, depth_test=False, visible=False
        )

        def switch(_: Any) -> None:
            handle.visible = box.value
            self._hold(box.value, **{field: np.asarray(getattr(session.state.buffers, field))[0]})

        def drag(event: Any) -> None:
            batch = jax.device_get((self._frames.poses, session.state.buffers))
            task, motion = session.env.task, (handle.position, handle.wxyz)
            with on_host():
                start = self._grabbed or jax.tree.map(lambda x: x[0], batch)
                goal = moved_goal(jax.device_get(task), *start, *motion, task.model, field)
            self._hold(box.value, **{field: np.asarray(goal)})
            self._grabbed = None if event.phase == "end" else start

        box.on_update(self.later(switch))
        handle.on_update(self.later(drag))

    def _add_push(self) -> None:
        session, model = self._session, self._session.env.task.model
        names = names_in_order(model, "body")
        moving = np.flatnonzero(model.body_weldid > 0).tolist()
        bodies = {names[body] or f"body {body}": body for body in moving}
        with self._gui.add_folder("Push"):
            menu = self._gui.add_dropdown("Body", [*bodies])
            speed = self._gui.add_slider("Strength (m/s)", 0.1, 3.0, 0.1, 0.8)
            hint = "Or drag a body with Ctrl held, and let go"
            buttons = self._gui.add_button_group("Along", [*_DIRECTIONS], hint=hint)

        def push(_: Any) -> None:
            velocity = speed.value * np.array(_DIRECTIONS[buttons.value])
            for env in range(session.num_envs):
                session.push(env, bodies[menu.value], velocity)

        def flick(env: int, body: int) -> Callable[[Any], None]:
            def let_go(event: Any) -> None:
                if event.phase == "end":
                    way = np.subtract(event.end_position, event.start_position)
                    session.push(env, body, _DRAG_RATE * way)

            return let_go

        buttons.on_click(self.later(push))
        for node, env, body in self._stage.parts:
            node.on_drag("left", modifier="cmd/ctrl")(self.later(flick(env, body)))

    def _hold(self, is_held: bool, **fields: Any) -> None:
        kept = {name: x for name, x in self._session.held.items() if name not in fields}
        self._session.held = kept | (fields if is_held else {})
        self._session.apply_held()
