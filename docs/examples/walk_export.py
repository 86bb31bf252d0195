"""Walks a joystick task's export in plain MuJoCo, as a robot's own program would.

python walk_export.py EXPORT ROBOT.xml [--command 0.5 0 0] [--seconds 20]

ROBOT.xml is an MJCF of the robot, such as MuJoCo Menagerie's. It gets a floor if it has none, and
keeps its own joint damping, which should be near the manifest's.
"""

import argparse
import json
from pathlib import Path

import mujoco
import numpy as np
import onnxruntime


def load_robot(path: Path) -> mujoco.MjModel:
    spec = mujoco.MjSpec.from_file(str(path))
    if all(geom.type != mujoco.mjtGeom.mjGEOM_PLANE for geom in spec.geoms):
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    spec.option.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION  # the servos are below
    return spec.compile()


def walk(export: Path, model: mujoco.MjModel, command: list[float], seconds: float) -> np.ndarray:
    """The base's pose (7,) at each control step."""
    manifest = json.loads((export / "manifest.json").read_text())
    policy = onnxruntime.InferenceSession(export / "policy.onnx")
    if manifest["format_version"] != 1:
        raise SystemExit("This example runs a policy with one observation and no memory.")
    layout = [part["name"] for part in manifest["observation"]["layout"] or ()]
    if layout[-2:] != ["command", "clock"] or manifest["observation"]["transforms"]:
        raise SystemExit("This example is for a joystick policy with no height scan or transforms.")
    constants, period = manifest["constants"], 1 / manifest["control_rate"]
    standing = constants["standing_command"]
    angles = [model.joint(name).qposadr[0] for name in manifest["joints"]]
    rates = [model.joint(name).dofadr[0] for name in manifest["joints"]]
    stiffness, damping = np.array(manifest["stiffness"]), np.array(manifest["damping"])

    data = mujoco.MjData(model)
    data.qpos[:7] = 0, 0, 1.05 * constants["standing_height"], 1, 0, 0, 0
    data.qpos[angles] = constants["home"]
    action, poses = np.zeros(len(angles)), []
    for time in np.arange(0, seconds, period):
        phase = 2 * np.pi * constants["gait_frequency"] * time
        w, x, y, z = data.qpos[3:7]
        parts = {
            "angular_velocity": data.qvel[3:6],
            "up": [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
            "joint_offsets": data.qpos[angles] - constants["home"],
            "joint_velocities": data.qvel[rates],
            "last_action": action,
            "command": command,
            "clock": np.array([np.sin(phase), np.cos(phase)]) * (np.abs(command).max() > standing),
        }
        obs = np.concatenate([parts[name] for name in layout])
        action = policy.run(None, {"obs": obs[None].astype(np.float32)})[0][0]
        targets = manifest["action"]["offset"] + action * manifest["action"]["scale"]
        while data.time < time + period - model.opt.timestep / 2:
            torques = stiffness * (targets - data.qpos[angles]) - damping * data.qvel[rates]
            data.qfrc_applied[rates] = np.clip(torques, *np.transpose(manifest["force_range"]))
            mujoco.mj_step(model, data)
        poses.append(data.qpos[:7].copy())
    return np.array(poses)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("robot", type=Path)
    parser.add_argument("--command", nargs=3, type=float, default=[0.5, 0, 0])
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    poses = walk(options.export, load_robot(options.robot), options.command, options.seconds)
    marks = poses[np.linspace(0, len(poses) - 1, 11).astype(int), :2]  # few, lest swaying count
    speed = np.linalg.norm(np.diff(marks, axis=0), axis=1).sum() / options.seconds
    print(
        f"speed {speed:.2f} m/s, lowest base {poses[:, 2].min():.2f} m, ends at",
        poses[-1, :2].round(2),
    )
