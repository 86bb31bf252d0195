"""MuJoCo's own renderer, for meshes and textures, on whichever OpenGL backend works.

It runs in a child process. A process can choose its backend only once, before it imports MuJoCo,
and a faulty driver ends the process that tries it.
"""

import contextlib
import functools
import json
import os
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from jaxenv.core.marker import Marker
from jaxenv.physics.poses import Poses
from jaxenv.render.camera import aim, model_camera
from jaxenv.render.geoms import marker_geoms
from jaxenv.render.picture import RenderOptions

_BACKENDS = {"linux": ("egl", "osmesa", "glfw"), "darwin": ("cgl", "glfw")}
_PIXELS = {"rgb": (np.uint8, (3,)), "depth": (np.float32, ()), "segmentation": (np.int32, ())}


class OpenGLRenderer:
    def __init__(self, model: mujoco.MjModel, options: RenderOptions) -> None:
        self._model, self._options = model, options
        self._lock = threading.Lock()
        self._worker = _first_working(model, options)

    def __call__(self, data: mujoco.MjData, poses: Poses, markers: Sequence[Marker]) -> np.ndarray:
        model, options = self._model, self._options
        camera: Any = model_camera(model, options.camera_in(model))
        if camera is None:
            lens = aim(model, poses, options.camera)
            camera = {"eye": lens.pos, "forward": -lens.mat[:, 2], "fovy": lens.fovy}
        shapes = []
        if markers:
            shown = [x if options.mode == "rgb" or x.shape != "ghost" else None for x in markers]
            geoms = marker_geoms(model, poses, shown)
            rgba = np.c_[geoms.rgb, geoms.opacities]
            columns = (np.asarray(x) for x in (geoms.size, geoms.pos, geoms.mat, rgba))
            rows = zip(geoms.types, geoms.ids, *columns, geoms.assets, strict=True)
            shapes = [row for row in rows if row[2].any()]
        dtype, channels = _PIXELS[options.mode]
        image = np.empty((options.height, options.width, *channels), dtype)
        state = {name: getattr(data, name) for name in ("qpos", "mocap_pos", "mocap_quat")}
        with self._lock:
            if not self._worker.is_running:
                self._worker = _first_working(model, options)
            answer = self._worker.ask(
                {"state": state, "camera": camera, "markers": shapes}, image.nbytes
            )
        return np.frombuffer(answer, dtype).reshape(image.shape)


opengl_renderer = functools.lru_cache(maxsize=4)(OpenGLRenderer)


class _Worker:
    def __init__(self, backend: str) -> None:
        environment = os.environ | {"MUJOCO_GL": backend}
        environment.pop("PYOPENGL_PLATFORM", None)
        program = Path(__file__).with_name("opengl_worker.py")
        self._messages = tempfile.TemporaryFile()  # noqa: SIM115 (closed by _end)
        self._process: Any = subprocess.Popen(
            [sys.executable, "-P", str(program)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._messages,
            env=environment,
            cwd=tempfile.gettempdir(),  # where MuJoCo may leave its log
            start_new_session=True,  # outlives Ctrl-C, so that buffered episodes can be drawn
        )
        self._stop = weakref.finalize(self, _end, self._process, self._messages)

    @property
    def is_running(self) -> bool:
        return self._stop.alive

    def ask(self, request: dict[str, Any], size: int) -> bytes:
        line = json.dumps(request, default=lambda array: np.asarray(array).tolist())
        try:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.write(f"{line}\n".encode())
                self._process.stdin.flush()
            answer = self._process.stdout.read(size)
            if len(answer) < size:
                raise RuntimeError(f"MuJoCo's renderer stopped: {self._last_words()}")
        except BaseException:
            self._stop()  # half an answer may be left in the pipe
            raise
        return answer

    def _last_words(self) -> str:
        status = self._process.wait()
        self._messages.seek(0)
        lines = self._messages.read().decode(errors="replace").split("Exception ignored")[0]
        return next(reversed(lines.strip().splitlines()), f"exit status {status}")


def _end(process: Any, messages: Any) -> None:
    with contextlib.suppress(BrokenPipeError), process, messages:
        process.kill()


def _first_working(model: mujoco.MjModel, options: RenderOptions) -> _Worker:
    chosen = os.environ.get("MUJOCO_GL")
    settings = {
        name: getattr(options, name) for name in ("width", "height", "mode", "shadows", "antialias")
    }
    failures = []
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "model.mjb"))
        mujoco.mj_saveModel(model, path)
        for backend in [chosen] if chosen else _BACKENDS.get(sys.platform, ("glfw",)):
            worker = _Worker(backend)
            try:
                worker.ask(settings | {"model": path}, size=1)
                return worker
            except RuntimeError as error:
                failures.append(f"{backend}: {error}")
    remedy = (
        f"Unset MUJOCO_GL, which is {chosen!r}, to have the others tried"
        if chosen
        else "Install one: on Debian, Ubuntu or Colab, 'apt-get install libosmesa6'"
    )
    failure = RuntimeError(f"MuJoCo's renderer needs OpenGL, and no backend works here. {remedy}.")
    failure.add_note("\n".join(failures))
    raise failure
