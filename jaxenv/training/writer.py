"""What a run leaves behind as it goes: log rows, evaluations, videos and checkpoints."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from jaxenv.algorithms.agents import Agent, Learner
from jaxenv.parallel.process_group import local
from jaxenv.recording.record import from_the_start, record
from jaxenv.recording.trace import Trace
from jaxenv.rollouts.evaluate import evaluate
from jaxenv.training import checkpoints
from jaxenv.training.console import Display
from jaxenv.training.log import Log, Row, Tally, evaluation_row
from jaxenv.training.plan import Due, Plan
from jaxenv.training.update import Report
from jaxenv.training.videos import LatestEpisodes, RunVideos

Callback = Callable[[Row], object]

_SECONDS_BETWEEN_PLOTS = 120


class RunWriter:
    """It only reads the learner, and every evaluation uses one key of its own.

    Every process has one. The first alone evaluates, records and writes, while the others wait.
    """

    def __init__(
        self, plan: Plan, folder: Path, step: int, display: Display, callback: Callback | None
    ) -> None:
        self._plan, self._folder, self._display, self._callback = plan, folder, display, callback
        self._on_first = plan.processes.on_first
        self.last_row: Row = {}
        self._on_first(lambda: self._open(step))

    def note(self, report: Report, trace: Trace, seconds: float) -> None:
        if self._plan.processes.is_first:
            self._tally.add(report)
            self._learning_seconds += seconds
            if self._training:
                self._training.add(trace)

    def keep(self, due: Due, learner: Learner, step: int) -> None:
        """The log comes before the learner. `catch_up` can make again what comes after it."""
        if due == Due():
            return
        agent = local(learner.agent)
        row = self._on_first(lambda: self._score(due, agent, step))
        self.last_row = row or self.last_row
        if due.checkpoint:
            self._save(learner, step)
        try:
            self._on_first(lambda: self._publish(due, agent, step, row))
        except Exception:  # a failed video or callback must not cost the progress
            if not due.checkpoint:
                self._save(learner, step)
            raise

    def catch_up(self, agent: Agent, step: int) -> None:
        """Does what a kill may have cut off after the learner of `step` was saved."""

        def work() -> None:
            checkpoints.remove_earlier_learners(self._folder)
            self._save_agents(agent, step)
            if self._plan.due(step).eval_video and not self._videos["eval"].has_recorded(step):
                self._record_evaluation(agent, step)

        self._on_first(work)

    def close(self) -> None:
        if self._plan.processes.is_first:
            self._log.close()

    def _open(self, step: int) -> None:
        plan, folder = self._plan, self._folder
        kinds = {"eval": plan.eval_video, "train": plan.train_video}
        self._videos = {
            k: RunVideos(plan.env, k, videos, folder) for k, videos in kinds.items() if videos
        }
        self._training = plan.train_video and LatestEpisodes(plan.env, plan.train_video.episodes)
        self._best_score = -math.inf
        # It is scored again, since the reward or the engine may have changed.
        best = checkpoints.evaluated_best(folder, plan.blank_agent)
        if best and plan.settings.eval_episodes:
            self._evaluate(*best)
        elif best:
            self._best_score = math.inf  # no agent can show that it is better
        self._log = Log(folder, step, plan.settings.tensorboard)
        self._tally, self._learning_seconds = Tally(), 0.0
        self._plotted = time.monotonic()
        self._began = time.monotonic() - self._log.seconds

    def _score(self, due: Due, agent: Agent, step: int) -> Row | None:
        scores = self._evaluate(agent, step) if due.evaluation else {}
        row = self._log_row(step, scores) if due.log else None
        if row:
            has_evaluations = bool(self._plan.settings.eval_episodes)
            self._display.add(row, is_shown=due.evaluation if has_evaluations else due.checkpoint)
        return row

    def _save(self, learner: Learner, step: int) -> None:
        arrays = self._plan.processes.gathered(checkpoints.learner_arrays(learner))

        def write() -> None:
            checkpoints.save_learner(self._folder, arrays, step)
            self._save_agents(local(learner.agent), step)

        self._on_first(write)

    def _save_agents(self, agent: Agent, step: int) -> None:
        checkpoints.save_agent(self._folder, "latest", agent, step)
        if self._best_score == -math.inf:  # nothing has been evaluated
            checkpoints.save_agent(self._folder, "best", agent, step)

    def _publish(self, due: Due, agent: Agent, step: int, row: Row | None) -> None:
        if due.train_video and self._training:
            self._display.say("recording", step)
            self._videos["train"].save(self._training.take(), step)
        if due.eval_video:
            self._record_evaluation(agent, step)
        if row and time.monotonic() - self._plotted > _SECONDS_BETWEEN_PLOTS:
            self._log.plot()
            self._plotted = time.monotonic()
        if row and self._callback:
            self._callback(row)

    def _evaluate(self, agent: Agent, step: int) -> Row:
        plan = self._plan
        episodes = plan.settings.eval_episodes
        scores = evaluation_row(evaluate(plan.env, agent.policy, plan.eval_key, episodes=episodes))
        if scores["eval/return"] >= self._best_score:
            self._best_score = scores["eval/return"]
            checkpoints.save_agent(self._folder, "best", agent, step, self._best_score)
        return scores

    def _record_evaluation(self, agent: Agent, step: int) -> None:
        plan = self._plan
        assert plan.eval_video
        self._display.say("recording", step)
        count = plan.settings.eval_episodes
        last = range(count - plan.eval_video.episodes, count)
        env = from_the_start(plan.env)
        recording = record(env, agent.policy, plan.eval_key, num_envs=count, envs=last)
        self._videos["eval"].save(recording.episodes(), step)

    def _log_row(self, step: int, scores: Row) -> Row:
        plan = self._plan
        speed = self._tally.updates * plan.steps_per_update / self._learning_seconds
        row = {"step": step, "seconds": time.monotonic() - self._began} | self._tally.row()
        row |= {"train/steps_per_second": speed} | plan.schedules.row(step - plan.steps_per_update)
        self._tally, self._learning_seconds = Tally(), 0.0
        return self._log.add(row | scores)
