"""Public robots that are not ours, read from their makers' files.

python benchmarks/public_robots.py FOLDER [--train NAME ... --out runs]

FOLDER holds clones of TheRobotStudio/SO-ARM100, BoosterRobotics/booster_gym, and Unitree's
unitree_mujoco and unitree_rl_gym. Each robot gets zero action for 3 s, beside its file in plain
MuJoCo. With --train, the named ones are simplified, trained with no tuning and scored instead.
"""

import argparse
import time
from pathlib import Path
from typing import Any

import jax
import mujoco
import numpy as np
from common import machine

import jaxenv
from jaxenv.robots import arm_from_mjcf, from_mjcf
from jaxenv.tasks import Joystick, Lift

SECONDS = 3.0
_GYM = "unitree_rl_gym/resources/robots/"


def _quadruped(foot: str) -> dict[str, Any]:
    legs = [f"{leg}_{foot}" for leg in ("FL", "FR", "RL", "RR")]
    return {"legs": legs, "home": {"*thigh*": 0.8, "*calf*": -1.5}}


def _biped(foot: str) -> dict[str, Any]:
    home = {"*[Hh]ip_[Pp]itch*": -0.3, "*[Kk]nee*": 0.6, "*[Aa]nkle_[Pjp]*": -0.3}
    return {"legs": [f"{side}_{foot}_link" for side in ("left", "right")], "home": home}


ROBOTS: dict[str, tuple[str, dict[str, Any]]] = {
    "so101": (
        "SO-ARM100/Simulation/SO101/so101_new_calib.xml",
        {"fingers": ("gripper", "moving_jaw_so101_v1")},
    ),
    "t1": ("booster_gym/resources/T1/T1_locomotion.xml", _biped("foot")),
    "t1-urdf": ("booster_gym/resources/T1/T1_serial.urdf", _biped("foot")),
    "a2": ("unitree_mujoco/unitree_robots/a2/a2.xml", _quadruped("calf")),
    "go2-urdf": (_GYM + "go2/urdf/go2.urdf", _quadruped("foot")),
    "g1-hands": (_GYM + "g1_description/g1_29dof_with_hand_rev_1_0.xml", _biped("ankle_roll")),
    "h1": (_GYM + "h1/scene.xml", _biped("ankle")),
    "h1-2": ("unitree_mujoco/unitree_robots/h1_2/scene.xml", _biped("ankle_roll")),
}


def task_of(folder: Path, name: str, is_simplified: bool) -> Any:
    file, description = ROBOTS[name]
    is_arm = "fingers" in description
    read, kind, simplify = (
        (arm_from_mjcf, Lift, "fingertips_only")
        if is_arm
        else (from_mjcf, Joystick, ("feet_only", "primitives"))
    )
    robot = read(
        folder / file, name=name, simplify=simplify if is_simplified else (), **description
    )
    return kind(name=name, robot=robot)


def plain_model(file: Path, is_floating: bool, may_fuse: bool) -> mujoco.MjModel:
    """The file as MuJoCo reads it, with a floor and a free base where it has none."""
    spec = mujoco.MjSpec.from_file(str(file))
    spec.compiler.fusestatic &= may_fuse
    if is_floating and file.suffix == ".urdf":
        spec.worldbody.first_body().add_freejoint()
    if not any(geom.type == mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    return spec.compile()


def hold(folder: Path, name: str, may_fuse: bool = True) -> str:
    """Plain MuJoCo gets the task's start, and for torque motors a PD loop with the same gains."""
    task = task_of(folder, name, is_simplified=False)
    is_legged, robot = isinstance(task, Joystick), task.robot
    env = jaxenv.make(task, playback=True, engine="mujoco", episode_length=10_000)
    step, state = jax.jit(env.step), env.reset(jax.random.key(0))
    model = plain_model(folder / ROBOTS[name][0], is_legged, may_fuse)
    data, first = mujoco.MjData(model), state.physics.qpos
    data.qpos, data.qvel = first[: model.nq], state.physics.qvel[: model.nv]
    driven = robot.joints if is_legged else ()
    joints = [model.joint(joint.name) for joint in driven]
    places, dofs = ([getattr(x, at)[0] for x in joints] for at in ("qposadr", "dofadr"))
    stiffness, damping, limit = (
        np.array([getattr(joint.motor, gain) for joint in driven])
        for gain in ("stiffness", "servo_damping", "torque_limit")
    )
    gap = 0.0
    while data.time < SECONDS - 1e-9 and not state.done:
        state = step(state, np.zeros(env.action_size))
        for _ in range(task.substeps):
            if is_legged:
                torque = stiffness * (robot.home - data.qpos[places]) - damping * data.qvel[dofs]
                data.qfrc_applied[dofs] = np.clip(torque, -limit, limit)
            else:
                data.ctrl = first[: model.nu]
            mujoco.mj_step(model, data)
        gap = max(gap, np.abs(state.physics.qpos[: model.nq] - data.qpos).max())
    return f"within {gap:.0e} for {data.time:.1f} s" + ", then it falls" * bool(state.terminated)


def train(folder: Path, name: str, out: Path) -> str:
    began = time.process_time()
    env = jaxenv.make(task_of(folder, name, is_simplified=True))
    run = jaxenv.train(env, out=out / name, eval_video=False)
    minutes = (time.process_time() - began) / 60
    scores = jaxenv.evaluate(run.env, run.policy, jax.random.key(10**6), episodes=200)
    errors = scores.metrics
    result = (
        f"success {scores.success_rate:.1%}"
        if "success" in errors
        else f"no fall in {1 - scores.termination_rate:.1%}; "
        f"{errors['velocity_error']:.2f} m/s, {errors['yaw_rate_error']:.2f} rad/s"
    )
    return f"{run.step / 1e6:.0f}M steps, {minutes:.1f} CPU minutes: {result}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", nargs="+", choices=ROBOTS)
    parser.add_argument("--out", type=Path, default=Path("runs"))
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not options.train)
    print(machine())
    for name in options.train or ROBOTS:
        folder = options.folder
        result = train(folder, name, options.out) if options.train else hold(folder, name)
        if name.endswith("urdf") and not options.train:
            result += f"; with fixed links unfused, {hold(folder, name, may_fuse=False)}"
        print(f"{name:<10} {result}", flush=True)


if __name__ == "__main__":
    main()
