"""A run's settings, checked and resolved, and when each of its chores is due."""

import copy
import dataclasses
from collections.abc import Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import NamedSharding

from jaxenv._util.checks import shown
from jaxenv._util.config import Config, check_count, watched
from jaxenv.algorithms.agents import Learner
from jaxenv.algorithms.base import Algorithm
from jaxenv.algorithms.experience import TRACED_ENVS
from jaxenv.core.env import Env, check_env, seed_key
from jaxenv.parallel.capacity import check_fits
from jaxenv.parallel.mesh import Devices, check_divides, mesh_of, size_of
from jaxenv.parallel.process_group import ProcessGroup
from jaxenv.physics.poses import Placement
from jaxenv.recording.record import refuse_oversize
from jaxenv.render.video_writer import Clip, VideoWriter
from jaxenv.training import update
from jaxenv.training.env_config import holding
from jaxenv.training.memory import check_samples_fit
from jaxenv.training.schedules import Schedules
from jaxenv.training.seeds import seed_folder
from jaxenv.training.videos import Videos, videos_table


class Settings(Config):
    """The plain arguments of `train`, which documents them."""

    total_steps: int
    seed: int = 0
    eval_every_steps: int | None = None
    eval_episodes: int = 16
    checkpoint_every_steps: int | None = None
    log_every_steps: int | None = None
    tensorboard: bool = False
    start_from: str | None = None


@dataclasses.dataclass(frozen=True)
class Due:
    """The chores of one update."""

    evaluation: bool = False
    eval_video: bool = False
    train_video: bool = False
    checkpoint: bool = False
    log: bool = False


class Plan:
    """Refuses whatever cannot work, so that no folder is made and no time is spent on it."""

    def __init__(
        self,
        env: Env,
        algorithm: Algorithm,
        *,
        total_steps: int | None = None,
        eval_video: Videos | bool | None = None,
        train_video: Videos | bool = False,
        schedules: Mapping[str, Any] | None = None,
        start_from: str | None = None,
        devices: Devices = None,
        **settings: Any,
    ) -> None:
        check_env(env)
        for name in algorithm.initial_settings if start_from else ():
            if getattr(algorithm, name, None) != getattr(type(algorithm), name, None):
                raise ValueError(f"An agent from start_from keeps its own: leave out {name}.")
        total_steps = None if total_steps is None else check_count("total_steps", total_steps)
        self.algorithm, total_steps = algorithm.resolve(env, total_steps)
        env = holding(env, self.algorithm.action_repeat)
        self.env, self.schedules = env, Schedules(env, schedules)
        self.algorithm.check(env)
        self.settings = Settings(total_steps=total_steps, start_from=start_from, **settings)
        self.learn_key, self.eval_key = jax.random.split(seed_key(self.settings.seed))
        assert self.algorithm.num_envs
        self.num_envs = self.algorithm.num_envs
        self.steps_per_update = self.algorithm.steps_per_update
        self.mesh = mesh_of(devices)
        self.devices = size_of(self.mesh) if devices != "all" else "all"
        self.processes = ProcessGroup(self.mesh)
        unit = self.algorithm.shard_multiple
        why = f" into {self.algorithm.shard_unit}" * (unit > 1)
        check_divides("num_envs", self.num_envs, self.mesh, unit, why)
        self.last_step = self._rounded_up(self.settings.total_steps)
        self.blank_agent = jax.eval_shape(update.create_agent, self.algorithm, env, self.learn_key)
        self._check_networks_are_used()

        episodes = check_count("eval_episodes", self.settings.eval_episodes, least=0)
        if not episodes and (self.settings.eval_every_steps or eval_video):
            raise ValueError(
                "eval_episodes=0 turns evaluation off: leave out eval_every_steps and eval_video."
            )
        eval_video = bool(episodes) if eval_video is None else eval_video
        self.eval_video = self._videos("eval_video", eval_video, episodes)
        if self.eval_video:
            remedy = "To train with so long an episode_length, set eval_video to false"
            refuse_oversize(env, env.episode_length, self.eval_video.episodes, remedy)
        self.train_video = self._videos("train_video", train_video, min(TRACED_ENVS, self.num_envs))

        self._evaluation = self._period("eval_every_steps", self.settings.eval_every_steps, 10)
        self._checkpoint = self._period(
            "checkpoint_every_steps", self.settings.checkpoint_every_steps, 10
        )
        self._log = self._period("log_every_steps", self.settings.log_every_steps, 100)
        self._train_video, self._eval_video = (
            self._period(f"every_steps of {name}", videos.every_steps if videos else None, 2)
            for name, videos in (("train_video", self.train_video), ("eval_video", self.eval_video))
        )
        if self.eval_video and (self.eval_video.every_steps or self._evaluation) < self._evaluation:
            raise ValueError(
                f"eval_video asks for a video every {self.eval_video.every_steps:,} steps, but "
                f"evaluations are {int(self._evaluation):,} apart. Lower eval_every_steps."
            )
        self._check_memory()

    def with_seed(self, seed: int) -> Self:
        """For one of several seeds, whose videos stay apart wherever they go."""
        plan = copy.copy(self)
        for name in ("eval_video", "train_video"):
            videos = getattr(self, name)
            if videos and (path := Path(videos.folder).expanduser()).is_absolute():
                table: Any = videos_table(videos) | {"folder": seed_folder(path, seed)}
                setattr(plan, name, Videos(**table))
        plan.settings = self.settings.replace(seed=seed)
        plan.learn_key, plan.eval_key = jax.random.split(seed_key(seed))
        return plan

    def check_update(self) -> jax.stages.Traced:
        """Raises what is wrong with an update, by tracing it. The first one reuses the trace."""
        env, learner = self.schedules.env_at(0), self.blank_learner()
        return update.update.trace(self.algorithm, env, learner, np.float32(0), self.mesh)

    def blank_learner(self) -> Learner:
        """The learner's shapes, each with its place on the devices."""
        start = update.start.trace(self.algorithm, self.env, self.learn_key, mesh=self.mesh)
        if (mesh := self.mesh) is None:
            return start.out_info
        specs = jax.tree.broadcast(update.layout(self.algorithm, mesh), start.out_info)
        return jax.tree.map(
            lambda x, spec: x.update(sharding=NamedSharding(mesh, spec)), start.out_info, specs
        )

    def due(self, step: int) -> Due:
        """What to do after the update that ended at `step`. At the run's end, that is all."""

        def has_passed(period: Fraction, since: int) -> bool:
            return step >= self.last_step or step // period > since // period

        before = step - self.steps_per_update
        evaluation = bool(self.settings.eval_episodes) and has_passed(self._evaluation, before)
        checkpoint = has_passed(self._checkpoint, before)
        # An evaluation is recorded if a video has fallen due since the one before it.
        last_evaluation = self._rounded_up((step // self._evaluation - 1) * self._evaluation)
        is_recorded = evaluation and has_passed(self._eval_video, last_evaluation)
        return Due(
            evaluation=evaluation,
            eval_video=bool(self.eval_video) and is_recorded,
            train_video=bool(self.train_video) and has_passed(self._train_video, before),
            checkpoint=checkpoint,
            log=checkpoint or evaluation or has_passed(self._log, before),
        )

    def _check_networks_are_used(self) -> None:
        """An algorithm with a policy of its own may ignore these settings that it inherits."""
        algorithm = self.algorithm
        for name in ("actor", "symmetry"):
            is_own = next(x for x in type(algorithm).__mro__ if name in vars(x)) is not Algorithm
            if is_own or not getattr(algorithm, name):
                continue
            reads: set[str] = set()
            jax.eval_shape(watched(algorithm, reads).create_agent, self.env, self.learn_key)
            if name not in reads:
                raise ValueError(
                    f"{type(algorithm).__name__}.create_agent does not use {name}: leave it out. "
                    "If another method does, declare that field again in the class."
                )

    def _check_memory(self) -> None:
        algorithm, env, mesh = self.algorithm, self.env, self.mesh
        check_samples_fit(algorithm, env, mesh)
        unroll = self.steps_per_update // self.num_envs
        check_fits(
            env,
            "num_envs",
            self.num_envs,
            lambda: self.check_update().lower(),
            kept_bytes=lambda _: unroll * algorithm.learning_bytes(env),
            mesh=mesh,
            unit=algorithm.shard_multiple,
            other_remedy=". A shorter unroll takes less",
        )
        check_fits(env, "eval_episodes", self.settings.eval_episodes, lambda: None)

    def _rounded_up(self, step: Fraction | int) -> int:
        return -(-step // self.steps_per_update) * self.steps_per_update

    def _period(self, name: str, every_steps: int | None, times: int) -> Fraction:
        if every_steps is None:
            return max(Fraction(self.last_step, times), Fraction(self.steps_per_update))
        if every_steps < self.steps_per_update:
            raise ValueError(
                f"{name} is {every_steps:,}, but it counts env steps summed over all envs, and "
                f"one update takes {self.steps_per_update:,}. Use at least that."
            )
        return Fraction(every_steps)

    def _videos(self, name: str, videos: Videos | bool, most_episodes: int) -> Videos | None:
        if videos is False:
            return None
        videos = Videos() if videos is True else videos
        if not isinstance(videos, Videos):
            raise TypeError(
                f"{name} must be True, False or jaxenv.Videos(...), not {shown(videos)}."
            )
        if videos.episodes > most_episodes:
            raise ValueError(
                f"{name} can record at most {most_episodes} episodes at a time here, not "
                f"{videos.episodes}."
            )
        longest = Clip(Placement(np.empty((self.env.episode_length + 1, 0))), None, {})
        VideoWriter(self.env, **videos.options).check_video([longest])
        return videos
