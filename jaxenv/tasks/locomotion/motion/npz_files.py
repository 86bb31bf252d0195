"""Clips in NumPy archives, as mjlab and MotrixLab write them."""

import math
import zipfile
from pathlib import Path

import mujoco
import numpy as np

from jaxenv._util.checks import shown
from jaxenv.storage.archive import DAMAGE
from jaxenv.tasks.locomotion.motion.checks import (
    XYZW_TO_WXYZ,
    Unfit,
    check_size,
    checked,
    joint_names,
)
from jaxenv.tasks.locomotion.motion.clip import MotionClip, frames_of

_LINK_TOLERANCE = 0.05  # m


def read_npz(path: Path, fps: float | None, model: mujoco.MjModel) -> MotionClip:
    wanted = ("fps", "joint_pos", "body_pos_w", "body_quat_w", "joint_names", "body_names")
    try:
        with zipfile.ZipFile(path) as content:
            check_size(sum(entry.file_size for entry in content.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in wanted if name in archive}
            version = archive.get("schema_version")
    except (*DAMAGE, MemoryError) as error:
        raise Unfit(
            f"it is no archive of plain arrays ({error}). Save it anew, with any names as str."
        ) from None
    if version is not None and version.ravel().tolist() != [1]:
        raise Unfit(f"its schema_version is {shown(version.tolist())}, and only 1 is known.")

    joints, links = joint_names(model), [model.body(i).name for i in range(1, model.nbody)]
    angles = _columns(arrays, "joint_pos", "joint_names", joints, ())
    if "body_names" in arrays:
        links = [x for x in links if x == links[0] or x in _names(arrays["body_names"])]
    positions = _columns(arrays, "body_pos_w", "body_names", links, (3,))
    quats = _columns(arrays, "body_quat_w", "body_names", links, (4,))[:, 0]
    if not len(angles) == len(positions) == len(quats):
        raise Unfit("joint_pos, body_pos_w and body_quat_w differ in their numbers of frames.")
    qpos = np.hstack(
        [positions[:, 0], quats if version is None else quats[:, XYZW_TO_WXYZ], angles]
    )
    clip = checked(qpos, _stored_rate(arrays, fps), model, "frame {}".format)

    # The layouts differ in their orders of joints and quaternions, and only this would tell.
    misses = np.linalg.norm(frames_of(model, clip, tuple(links)).link_position - positions, axis=-1)
    for frame, link in np.argwhere(misses > _LINK_TOLERANCE)[:1]:
        raise Unfit(
            f"in frame {frame} its joint angles put {links[link]} {misses[frame, link]:.2f} m from "
            f"its body_pos_w. Its quaternions must be {'wxyz' if version is None else 'xyzw'}, and "
            "in another order, such as Isaac Lab's, it needs joint_names and body_names."
        )
    return clip


def _columns(
    arrays: dict[str, np.ndarray],
    key: str,
    names_key: str,
    wanted: list[str],
    shape: tuple[int, ...],
) -> np.ndarray:
    """(frames, wanted, *shape) from `arrays[key]`, by name if the file has names."""
    if key not in arrays:
        raise Unfit(f"it has no array {key}.")
    array = arrays[key]
    names = _names(arrays[names_key]) if names_key in arrays else wanted
    if array.shape[1:] != (len(names), *shape) or array.dtype.kind not in "fiu":
        expected = ", ".join(map(str, ("frames", len(names), *shape)))
        raise Unfit(f"{key} is {array.dtype} of shape {array.shape}, not numbers of ({expected}).")
    for name in wanted:
        if names.count(name) != 1:
            raise Unfit(f"its {names_key} must have {name} once.")
    array = array[:, [names.index(name) for name in wanted]].astype(float)
    for frame, column, *_ in np.argwhere(~np.isfinite(array))[:1]:
        raise Unfit(f"frame {frame} of {key} has a NaN or infinity for {wanted[column]}.")
    return array


def _names(array: np.ndarray) -> list[str]:
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.ravel()]


def _stored_rate(arrays: dict[str, np.ndarray], given: float | None) -> float:
    if "fps" not in arrays:
        if given is None:
            raise Unfit("it has no array fps. Give its frame rate as motion_fps.")
        return given
    if arrays["fps"].size != 1 or arrays["fps"].dtype.kind not in "fiu":
        raise Unfit("its fps must be one number.")
    stored = float(arrays["fps"].item())
    if given is not None and not math.isclose(given, stored, rel_tol=1e-6):
        raise Unfit(f"its fps is {stored:g}, but motion_fps is {given:g}. Leave that out.")
    return stored
