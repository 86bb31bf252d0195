"""A copy of a task's model, only to be drawn, in which the robot looks as another file has it."""

import functools
from pathlib import Path

import mujoco
import numpy as np

from jaxenv._util.files import PathLike
from jaxenv.core.task import Task
from jaxenv.physics import build
from jaxenv.physics.names import part_names
from jaxenv.render.geoms import MESH, visible_ids

_PREFIX = "meshes/"
_ELSEWHERE = 0.02  # m, between the two models' places for a joint
_HIDDEN_GROUP = 5
_FREE = mujoco.mjtJoint.mjJNT_FREE.value


def dressed(task: Task, file: PathLike) -> mujoco.MjModel:
    """With the same bodies and joints. Links are matched by the names of their joints."""
    if not (path := Path(file).expanduser().absolute()).is_file():
        raise FileNotFoundError(f"meshes takes a robot's MJCF or URDF, and {str(file)!r} is none.")
    kept, stamp = _kept(task.model), (path, path.stat().st_mtime_ns)
    if stamp not in kept:
        kept.clear()
        kept[stamp] = _dress(task.scene(), task.model, path)
    return kept[stamp]


@functools.lru_cache(maxsize=4)
def _kept(model: mujoco.MjModel) -> dict[tuple[Path, int], mujoco.MjModel]:
    return {}


def _dress(spec: mujoco.MjSpec, model: mujoco.MjModel, path: Path) -> mujoco.MjModel:
    try:
        source = mujoco.MjSpec.from_file(str(path))
        source.compiler.fusestatic = source.compiler.discardvisual = False
        other = source.compile()
    except ValueError as error:
        raise build.unreadable(path, error) from error
    hosts = _hosts(model, other, path)
    ours, theirs = _at_rest(model), _at_rest(other)
    root = min(hosts)
    into_ours = _frame(ours, hosts[root]) @ np.linalg.inv(_frame(theirs, root))
    for name in part_names(other, "joint").keys() & part_names(model, "joint").keys():
        anchor = (into_ours @ [*theirs.joint(name).xanchor, 1])[:3]
        # A hinge is the same anywhere along its axis.
        miss = np.linalg.norm(np.cross(anchor - ours.joint(name).xanchor, ours.joint(name).xaxis))
        if model.joint(name).type != _FREE and miss > _ELSEWHERE:
            raise ValueError(f"{path.name} is another robot: its {name} is {miss:.2f} m away.")
    if MESH not in other.geom_type[visible_ids(other)]:
        raise ValueError(
            f"MuJoCo finds no mesh to draw in {path.name}. It reads STL and OBJ, and a URDF's "
            'visuals only with <mujoco><compiler discardvisual="false"/></mujoco>.'
        )

    bodies = list(spec.bodies)
    for body in np.flatnonzero(model.body_rootid == hosts[root]):
        for geom in bodies[body].geoms:
            geom.group = _HIDDEN_GROUP
    _add_assets(spec, source)
    for geom in (other.geom(x) for x in visible_ids(other) if other.geom_bodyid[x] in hosts):
        host, pose = hosts[geom.bodyid[0]], np.eye(4)
        pose[:3] = np.c_[theirs.geom_xmat[geom.id].reshape(3, 3), theirs.geom_xpos[geom.id]]
        added = bodies[host].add_geom(type=int(geom.type[0]), size=geom.size, rgba=geom.rgba)
        added.contype = added.conaffinity = added.group = added.density = 0
        if geom.type == MESH:
            mesh = geom.dataid[0]
            added.meshname = _PREFIX + other.mesh(mesh).name
            # Compiling moves a geom to its mesh's principal axes, and will do so again.
            pose = pose @ np.linalg.inv(_matrix(other.mesh_pos[mesh], other.mesh_quat[mesh]))
        if geom.matid >= 0:
            added.material = _PREFIX + other.material(geom.matid[0]).name
        pose = np.linalg.inv(_frame(ours, host)) @ into_ours @ pose
        added.pos = pose[:3, 3]
        mujoco.mju_mat2Quat(added.quat, pose[:3, :3].flatten())
    return spec.compile()


def _hosts(model: mujoco.MjModel, other: mujoco.MjModel, path: Path) -> dict[int, int]:
    """For each body of the file's robot, the body of ours that it moves with."""
    ours, hosts = part_names(model, "joint"), {}
    for name, joint in part_names(other, "joint").items():
        if name in ours and other.jnt_type[joint] != _FREE:
            hosts[int(other.jnt_bodyid[joint])] = int(model.jnt_bodyid[ours[name]])
    if not hosts:
        raise ValueError(f"{path.name} is another robot: it has none of the joints {[*ours]}.")
    base, their_base = model.body_rootid[hosts[min(hosts)]], other.body_rootid[min(hosts)]
    hosts.setdefault(int(their_base), int(base))
    for body in np.flatnonzero(other.body_rootid == their_base).tolist():
        hosts.setdefault(body, hosts.get(other.body_parentid[body], base))
    return hosts


def _add_assets(spec: mujoco.MjSpec, source: mujoco.MjSpec) -> None:
    """Attaching brings the files' folders along, which copying the assets would not."""
    build.copy_fields(spec.option, source.option)  # or MuJoCo warns of those that differ
    carrier = source.worldbody.add_body(name="carrier")
    spec.delete(spec.worldbody.add_frame().attach_body(carrier, _PREFIX, ""))


def _at_rest(model: mujoco.MjModel) -> mujoco.MjData:
    mujoco.mj_kinematics(model, data := mujoco.MjData(model))
    return data


def _frame(data: mujoco.MjData, body: int) -> np.ndarray:
    return _matrix(data.xpos[body], data.xquat[body])


def _matrix(pos: np.ndarray, quat: np.ndarray) -> np.ndarray:
    mujoco.mju_quat2Mat(turn := np.zeros(9), quat)
    return np.r_[np.c_[turn.reshape(3, 3), pos], [[0, 0, 0, 1]]]
