"""jaxenv's cartpole with Playground's integrator, to show what dm_control's RK4 costs."""

import mujoco
import with_jaxenv
from worker import Job, Ready, serve

import jaxenv


class EulerCartpole(jaxenv.tasks.Cartpole):
    def scene(self) -> mujoco.MjSpec:
        spec = super().scene()
        spec.option.integrator = mujoco.mjtIntegrator.mjINT_EULER
        return spec


def prepare(job: Job) -> Ready:
    return with_jaxenv.prepare(job, EulerCartpole())


if __name__ == "__main__":
    serve(prepare)
