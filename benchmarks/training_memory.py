"""The peak memory of a training run, and of one ten times as long.

python benchmarks/training_memory.py [ppo] [grpo] [sac]
"""

import sys

from common import machine, peak_megabytes

# The cadences are fixed, so the long run also makes ten times the rows, checkpoints and videos.
RUN = """
import sys, tempfile, jaxenv
name, periods = sys.argv[1], int(sys.argv[2])
settings = {"ppo": {}, "grpo": {}, "sac": {"gradient_steps": 2}}[name]
videos = jaxenv.Videos(every_steps=32_000, width=96, height=72, frame_stride=10)
with tempfile.TemporaryDirectory() as folder:
    jaxenv.train(
        jaxenv.make("cartpole-classic"),
        getattr(jaxenv, name.upper())(**settings),
        total_steps=32_000 * periods,
        eval_every_steps=32_000,
        checkpoint_every_steps=32_000,
        log_every_steps=32_000,
        eval_video=videos,
        train_video=videos,
        out=folder,
        progress=False,
    )
"""

if __name__ == "__main__":
    print(machine())
    for name in sys.argv[1:] or ("ppo", "grpo", "sac"):
        short, long = (peak_megabytes(RUN, name, periods) for periods in (3, 30))
        print(f"{name}: {short:.0f} MB, then {long:.0f} MB ({long / short - 1:+.1%})", flush=True)
