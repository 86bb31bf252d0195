"""Distils the shipped `panda-lift` policy into one that finds the cube with two cameras.

python docs/examples/lift_from_cameras.py
"""

import jaxenv
from jaxenv.robots import PANDA

# What a real arm knows without seeing: its joints' angles, and where it is told to hold the cube.
KNOWN = {
    "angles": jaxenv.Observation(lambda now: now.joint_pos(PANDA.joint_names), entries="arm"),
    "goal": jaxenv.Observation(lambda now: now.buffers.goal, entries="arm"),
}
ENV = jaxenv.with_pixels(
    jaxenv.make("panda-lift", extra_observations=KNOWN),
    camera=["wrist", "side"],
    width=32,
    height=32,
    shadows=False,
)
STUDENT = jaxenv.Distill(teacher="panda-lift", actor_obs=("pixels", "arm"))

if __name__ == "__main__":
    jaxenv.train(ENV, STUDENT)
