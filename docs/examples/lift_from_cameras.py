"""Distils the shipped `panda-lift` policy into one that sees the cube and the goal by two cameras.

python docs/examples/lift_from_cameras.py
"""

import jaxenv
from jaxenv.robots import PANDA

ANGLES = jaxenv.Observation(lambda now: now.joint_pos(PANDA.joint_names), entries="arm")
# One camera cannot tell the goal's depth, so it looks along the axis on which goals vary least.
FRONT = jaxenv.Camera(eye=(1.3, 0, 0.42), target=(0.5, 0, 0.33), fovy=40)
ENV = jaxenv.with_pixels(
    jaxenv.make("panda-lift", extra_observations={"angles": ANGLES}),
    camera=["wrist", FRONT],
    width=48,
    height=48,
    shadows=False,
)
STEPS = 1_000_000
STUDENT = jaxenv.Distill(teacher="panda-lift", actor_obs=("pixels", "arm"), decay_steps=STEPS)

if __name__ == "__main__":
    jaxenv.train(ENV, STUDENT, total_steps=STEPS)
