"""dm_control's tasks, in the terms of ours."""

import os

import numpy as np
import pytest

_LONG_DOMAINS = ("ball-in-cup", "point-mass")


def suite():
    os.environ["MUJOCO_GL"], before = "disable", os.environ.get("MUJOCO_GL")
    try:
        return pytest.importorskip("dm_control.suite")
    finally:
        os.environ.pop("MUJOCO_GL")
        os.environ.update({"MUJOCO_GL": before} if before else {})


class Oracle:
    def __init__(self, name):
        domain = next((x for x in _LONG_DOMAINS if name.startswith(x)), name.split("-")[0])
        parts = (part.replace("-", "_") for part in (domain, name[len(domain) + 1 :]))
        self.env = suite().load(*parts, task_kwargs={"random": 0})
        self.env.reset()  # which edits some models
        self.name, self.domain, self.physics = name, domain, self.env.physics
        self.model, self.data = self.physics.model.ptr, self.physics.data.ptr

    def obs(self):
        values = self.env.task.get_observation(self.physics).values()
        return np.hstack([np.ravel(value) for value in values])

    def is_force(self):
        """Which observations are force readings, which are zero at our starts."""
        counts = {"touch": 99, "force_torque": 99, "imu": 3}
        spec = self.env.observation_spec().items()
        return np.hstack([np.arange(np.prod(x.shape)) < counts.get(key, 0) for key, x in spec])

    def step(self, action):
        low, high = self.model.actuator_ctrlrange.T
        reward = self.env.step(low + (high - low) * (action + 1) / 2).reward
        return np.hstack([self.data.qpos, self.obs(), reward])

    def state(self):
        fields = {name: getattr(self.data, name).copy() for name in ("qpos", "qvel", "act")}
        return fields | {"target": self._target()}

    def set_state(self, qpos, qvel, act, target):
        self.env._step_count, self.env._reset_next_step = 0, False
        if self.domain == "manipulator":
            body, (x, z, angle) = self.model.body("target_ball"), target
            body.pos[::2], body.quat[::2] = (x, z), (np.cos(angle / 2), np.sin(angle / 2))
        elif self.name.startswith("finger-turn"):
            self.model.site("target").pos[::2] = target + self.model.body("spinner").pos[::2]
        elif len(target):
            self.model.geom("target").pos[: len(target)] = target
        with self.physics.reset_context():
            self.data.qpos, self.data.qvel, self.data.act = qpos, qvel, act

    def _target(self):
        if self.domain == "manipulator":
            body = self.model.body("target_ball")
            return np.array([*body.pos[::2], 2 * np.arctan2(body.quat[2], body.quat[0])])
        if self.name.startswith("finger-turn"):
            return self.physics.target_position()
        size = 3 if self.name == "fish-swim" else 2 * (self.domain in ("reacher", "swimmer"))
        return self.model.geom("target").pos[:size].copy() if size else np.empty(0)
