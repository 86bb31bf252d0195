"""EnvPool in its synchronous mode, on all cores."""

import dataclasses
import math
import os

import envpool
from worker import Job, Ready, peak_bytes, serve, warmed_up


def _most_envs(task: str) -> int:
    """The power of two that fits in a third of the memory."""
    pools, peaks = [], []
    for _ in range(2):
        pools.append(envpool.make_gymnasium(task, num_envs=4))
        pools[-1].reset()
        peaks.append(peak_bytes())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 2 ** int(math.log2(memory / 3 / max(1, (peaks[1] - peaks[0]) / 4)))


def prepare(job: Job) -> Ready:
    if job.envs > 8:
        job = dataclasses.replace(job, envs=min(job.envs, _most_envs(job.task)))
    pool = envpool.make_gymnasium(job.task, num_envs=job.envs)
    actions = job.actions(pool.action_space.shape[0]).astype(pool.action_space.dtype)
    pool.reset()

    def run() -> None:
        for action in actions:
            pool.step(action)

    warmed_up(lambda _: run(), None, job.steps)
    return Ready(run, {"envs": job.envs})


if __name__ == "__main__":
    serve(prepare)
