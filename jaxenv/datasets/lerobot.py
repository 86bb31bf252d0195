"""LeRobot's format, v3.0. It is written here, since that library needs PyTorch."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
import pyarrow.parquet

from jaxenv._util.files import safe_name
from jaxenv.core.env import Env, layers_of, task_name
from jaxenv.datasets.episodes import Demonstration, source
from jaxenv.datasets.statistics import Statistics
from jaxenv.render.video import encode
from jaxenv.tasks.names import action_names, observation_names
from jaxenv.transforms.pixels import Pixels

_FILE = "chunk-{chunk_index:03d}/file-{file_index:03d}"
_DATA, _VIDEO = f"data/{_FILE}.parquet", f"videos/{{video_key}}/{_FILE}.mp4"
_EPISODES = f"meta/episodes/{_FILE}.parquet"
_PER_CHUNK = 1000  # files in a folder, and at most as many episodes in a file
_FILE_MEGABYTES = 50
_FOR_SEEKING = ("-g", "2", "-bf", "0")  # a learner reads single frames at random
_PIXELS_SAMPLED = 20_000  # of an episode's video, for its statistics
_KEYS = {"policy": "observation.state", "critic": "privileged.critic", "look": "privileged.look"}


class LeRobotWriter:
    """A frame has an action and the observation that it met, so the last observation is lost."""

    def __init__(self, folder: Path, env: Env, text: str, name: str) -> None:
        self._folder, self._env, self._text = folder, env, text
        self._fps = round(1 / env.dt) if math.isclose(1 / env.dt, round(1 / env.dt)) else 1 / env.dt
        self._cameras = _cameras(env)
        self._keys = _vector_keys(env, has_cameras=bool(self._cameras))
        self._names = {key: observation_names(env, entry) for entry, key in self._keys.items()}
        self._names["action"] = action_names(env)
        self._features: dict[str, Any] = {}
        self._statistics: dict[str, Statistics] = {}
        self._tables: list[pyarrow.Table] = []
        self._rows: list[dict[str, Any]] = []
        self._episodes = self._frames = self._files = 0

    def add(self, episode: Demonstration) -> None:
        columns, length = self._columns(episode), len(episode.reward)
        row = {
            "episode_index": self._episodes,
            "tasks": [self._text],
            "length": length,
            "dataset_from_index": self._frames,
            "dataset_to_index": self._frames + length,
        }
        for kind in ("data", "meta/episodes"):
            row |= {f"{kind}/{name}": x for name, x in _place(self._files).items()}
        for key, values in columns.items():
            shape = [values[0].size]
            feature = {"dtype": values.dtype.name, "shape": shape, "names": self._names.get(key)}
            row |= self._noted(key, feature, values.reshape(length, -1), length)
        for key, channels in self._cameras.items():
            row |= self._add_video(key, episode.obs["pixels"][:-1, ..., channels])
        self._tables.append(pyarrow.table({key: _arrow(x) for key, x in columns.items()}))
        self._rows.append(row)
        self._episodes, self._frames = self._episodes + 1, self._frames + length
        size = sum(table.nbytes for table in self._tables)
        if len(self._rows) == _PER_CHUNK or size > _FILE_MEGABYTES * 2**20:
            self._write_file()

    def finish(self) -> None:
        if self._rows:
            self._write_file()
        robot = getattr(self._env.task, "robot", None)
        info = {
            "codebase_version": "v3.0",
            "robot_type": getattr(robot, "name", task_name(self._env)),
            "total_episodes": self._episodes,
            "total_frames": self._frames,
            "total_tasks": 1,
            "chunks_size": _PER_CHUNK,
            "data_files_size_in_mb": _FILE_MEGABYTES,
            "video_files_size_in_mb": 200,
            "fps": self._fps,
            "splits": {"train": f"0:{self._episodes}"},
            "data_path": _DATA,
            "video_path": _VIDEO if self._cameras else None,
            "features": self._features,
        }
        stats = {key: self._summary(key, x, self._frames) for key, x in self._statistics.items()}
        for name, content in (("info", info), ("stats", stats), ("jaxenv", source(self._env))):
            self._path(f"meta/{name}.json").write_text(json.dumps(content, indent=2), "utf-8")
        tasks = pandas.DataFrame({"task_index": [0]}, pandas.Index([self._text], name="task"))
        with self._path("meta/tasks.parquet").open("wb") as file:
            tasks.to_parquet(file)

    def _columns(self, episode: Demonstration) -> dict[str, np.ndarray]:
        frames = np.arange(len(episode.reward), dtype=np.int64)
        success = {} if episode.success is None else {"next.success": episode.success}
        return {key: episode.obs[entry][:-1] for entry, key in self._keys.items()} | {
            "action": episode.action,
            "next.reward": episode.reward,
            "next.done": episode.terminated | episode.truncated,
            "next.terminated": episode.terminated,
            **success,
            "seed": np.full_like(frames, episode.seed),
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, self._episodes),
            "index": self._frames + frames,
            "task_index": np.zeros_like(frames),
        }

    def _add_video(self, key: str, frames: np.ndarray) -> dict[str, Any]:
        place, (length, height, width, _) = _place(self._episodes), frames.shape
        encode(frames, self._path(_VIDEO.format(video_key=key, **place)), self._fps, _FOR_SEEKING)
        info = {"height": height, "width": width, "channels": 3, "codec": "h264", "fps": self._fps}
        info["pix_fmt"] = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        feature = {
            "dtype": "video",
            "shape": [height, width, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{name}": x for name, x in info.items()} | {"has_audio": False},
        }
        where = place | {"from_timestamp": 0.0, "to_timestamp": length / self._fps}
        random = np.random.default_rng(self._episodes)
        sample = random.choice(frames.reshape(-1, 3), _PIXELS_SAMPLED) / 255
        located = {f"videos/{key}/{name}": x for name, x in where.items()}
        return located | self._noted(key, feature, sample, length)

    def _noted(self, key: str, feature: Any, rows: np.ndarray, frames: int) -> dict[str, Any]:
        """Counts an episode's rows in the dataset's statistics, and returns their own."""
        self._features[key], own = feature, Statistics(rows.shape[1])
        for statistics in (own, self._statistics.setdefault(key, Statistics(rows.shape[1]))):
            statistics.add(rows)
        return {f"stats/{key}/{name}": x for name, x in self._summary(key, own, frames).items()}

    def _summary(self, key: str, statistics: Statistics, frames: int) -> dict[str, Any]:
        shape = (3, 1, 1) if key in self._cameras else (-1,)
        summary = {name: x.reshape(shape).tolist() for name, x in statistics.summary().items()}
        return summary | {"count": [frames]}

    def _write_file(self) -> None:
        """With a row group for each episode, by which a reader skips to those that it wants."""
        contents = {_DATA: self._tables, _EPISODES: [pyarrow.Table.from_pylist(self._rows)]}
        for pattern, tables in contents.items():
            with (
                self._path(pattern.format(**_place(self._files))).open("wb") as file,
                pyarrow.parquet.ParquetWriter(file, tables[0].schema) as writer,
            ):
                for table in tables:
                    writer.write_table(table)
        self._tables, self._rows, self._files = [], [], self._files + 1

    def _path(self, name: str) -> Path:
        (path := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
        return path


def _place(index: int) -> dict[str, int]:
    return dict(zip(("chunk_index", "file_index"), divmod(index, _PER_CHUNK), strict=True))


def _arrow(values: np.ndarray) -> pyarrow.Array:
    flat, size = pyarrow.array(values.ravel()), values[0].size
    return flat if size == 1 else pyarrow.FixedSizeListArray.from_arrays(flat, size)


def _cameras(env: Env) -> dict[str, slice]:
    """Each one's channels of `obs["pixels"]`; of a stack, the newest."""
    layers = (x for x in layers_of(env).filters if isinstance(x, Pixels) and x.creates == "pixels")
    names = [view.camera for layer in layers for view in layer.views]
    labels = [safe_name(x) if isinstance(x, str) else f"camera{i}" for i, x in enumerate(names)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"Each camera of a dataset needs a name of its own, unlike {labels}.")
    first = env.observation_spec["pixels"].shape[-1] - 3 * len(names) if names else 0
    starts = ((label, first + 3 * index) for index, label in enumerate(labels))
    return {f"observation.images.{label}": slice(start, start + 3) for label, start in starts}


def _vector_keys(env: Env, has_cameras: bool) -> dict[str, str]:
    """LeRobot's policies take all "observation." keys as inputs, so the critic's has another."""
    specs = {k: x for k, x in env.observation_spec.items() if not (k == "pixels" and has_cameras)}
    keys = {entry: _KEYS.get(entry, f"observation.{entry}") for entry in specs}
    for entry, spec in specs.items():
        if spec.ndim > 1:
            raise ValueError(
                f"A LeRobot dataset holds vectors and the colour pictures of with_pixels, but "
                f"obs[{entry!r}] has shape {spec.shape}. Use the minari format."
            )
        if "/" in entry or entry == "state":
            raise ValueError(f"LeRobot cannot have an observation named {entry!r}: rename it.")
    return keys
