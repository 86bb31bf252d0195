"""What makes a simulation as imperfect as a robot, for any task's hooks and `Buffers`."""

from jaxenv.sim2real.buffers import Command, Delay, GaitClock, Push
from jaxenv.sim2real.noise import with_noise
from jaxenv.sim2real.randomization import randomize

__all__ = ["Command", "Delay", "GaitClock", "Push", "randomize", "with_noise"]
