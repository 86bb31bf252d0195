"""Reading users' clips. docs/legged.md gives the layouts."""

import codecs
import math
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

import mujoco
import numpy as np

from jaxenv.motion.clip import Clip, frames_of
from jaxenv.storage.archive import DAMAGE

MOST_BYTES = 64 * 10**6
MOST_SECONDS = 600

_XYZW_TO_WXYZ = [3, 0, 1, 2]
_ROOT_COLUMNS = ("x", "y", "z", "qx", "qy", "qz", "qw")
_UNIT_TOLERANCE = 0.02
_RANGE_TOLERANCE = 0.5  # rad; retargeted clips overshoot a little
_LINK_TOLERANCE = 0.05  # m
_FURTHEST, _HIGHEST = 5000.0, 5.0  # m


class _Unfit(Exception):
    """What is wrong with a file, without its name."""


def read_clip(path: Path, fps: float | None, model: mujoco.MjModel) -> Clip:
    """A CSV or NPZ file's clip, for a model with one free joint and then only hinges."""
    try:
        if not path.is_file():
            raise FileNotFoundError(f"There is no motion file {str(path)!r}.")
        _check_size(path.stat().st_size)
        if path.suffix.lower() == ".npz":
            return _read_npz(path, fps, model)
        return _read_csv(path, fps, model)
    except _Unfit as error:
        raise ValueError(f"Cannot use the motion {str(path)!r}: {error}") from None


def _check_size(size: int) -> None:
    if size > MOST_BYTES:
        raise _Unfit(f"it holds {size / 1e6:.0f} MB, over {MOST_BYTES // 10**6}. Cut it shorter.")


def _read_csv(path: Path, fps: float | None, model: mujoco.MjModel) -> Clip:
    if fps is None:
        raise _Unfit("a CSV file does not store its frame rate. Give it as motion_fps.")
    _check_timing(2, fps)
    columns = (*_ROOT_COLUMNS, *_joint_names(model))
    rows: list[list[float | None]] = []
    numbers, empty_row, has_header = [], None, False
    for number, cells in _cells(path):
        values = [_number(cell) for cell in cells]
        if not any(cells):  # a spreadsheet's spare row, or how pandas writes a row of NaNs
            empty_row = empty_row or (number if rows else None)
        elif not (rows or has_header) and _is_header(values):
            _check_header(cells, columns)
            has_header = True
        elif empty_row:
            raise _Unfit(f"row {empty_row} has empty cells between frames. Fill or remove it.")
        else:
            _check_row(number, cells, values, columns)
            rows.append(values)
            numbers.append(number)
            _check_timing(max(len(rows), 2), fps)
    qpos = np.array(rows, float).reshape(-1, len(columns))
    qpos[:, 3:7] = qpos[:, 3:7][:, _XYZW_TO_WXYZ]
    return _checked(qpos, fps, model, lambda frame: f"row {numbers[frame]}")


def _cells(path: Path) -> Iterator[tuple[int, list[str]]]:
    """The number and cells of each line that is not blank."""
    with path.open("rb") as file:
        is_wide = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    with path.open(encoding="utf-16" if is_wide else "utf-8-sig", errors="replace") as lines:
        for number, line in enumerate(lines, start=1):
            if "\0" in line:
                raise _Unfit("it is not text. Give a CSV file, or an archive that ends in .npz.")
            if line := line.strip():
                separator = next((x for x in ";\t," if x in line), None)
                yield number, [cell.strip(' \t"') for cell in line.rstrip(";,").split(separator)]


def _check_header(names: list[str], columns: tuple[str, ...]) -> None:
    """A header changes nothing, so one that tells of another order must not pass."""
    for place, name in enumerate(names):
        if name in columns and columns.index(name) != place and len(names) == len(columns):
            raise _Unfit(
                f"its header has {name} in column {place + 1}, but that belongs in column "
                f"{columns.index(name) + 1}. Put the columns in the robot's order."
            )


def _check_row(
    number: int, cells: list[str], values: list[float | None], columns: tuple[str, ...]
) -> None:
    if len(cells) != len(columns):
        raise _Unfit(
            f"row {number} has {len(cells)} columns, not {len(columns)}: the base's position "
            f"(3) and xyzw quaternion (4), and {len(columns) - 7} joint angles."
        )
    for name, cell, value in zip(columns, cells, values, strict=True):
        if value is None or not math.isfinite(value):
            raise _Unfit(f"row {number} has {cell[:20]!r} for {name}. Give a finite number.")


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", "."))  # where semicolons separate, commas are decimal
    except ValueError:
        return None


def _is_header(values: list[float | None]) -> bool:
    """Names, or the columns' numbers, which pandas writes for want of names."""
    return all(value is None for value in values) or values == list(range(len(values)))


def _read_npz(path: Path, fps: float | None, model: mujoco.MjModel) -> Clip:
    wanted = ("fps", "joint_pos", "body_pos_w", "body_quat_w", "joint_names", "body_names")
    try:
        with zipfile.ZipFile(path) as content:
            _check_size(sum(entry.file_size for entry in content.infolist()))
        with np.load(path, allow_pickle=False) as archive:
            arrays = {name: archive[name] for name in wanted if name in archive}
            version = archive.get("schema_version")
    except (*DAMAGE, MemoryError) as error:
        raise _Unfit(
            f"it is no archive of plain arrays ({error}). Save it anew, with any names as str."
        ) from None
    if version is not None and version.ravel().tolist() != [1]:
        raise _Unfit(f"its schema_version is {version}, and only 1 is known.")

    joints, links = _joint_names(model), [model.body(i).name for i in range(1, model.nbody)]
    angles = _columns(arrays, "joint_pos", "joint_names", joints, ())
    if "body_names" in arrays:
        links = [x for x in links if x == links[0] or x in _names(arrays["body_names"])]
    positions = _columns(arrays, "body_pos_w", "body_names", links, (3,))
    quats = _columns(arrays, "body_quat_w", "body_names", links, (4,))[:, 0]
    if not len(angles) == len(positions) == len(quats):
        raise _Unfit("joint_pos, body_pos_w and body_quat_w differ in their numbers of frames.")
    qpos = np.hstack(
        [positions[:, 0], quats if version is None else quats[:, _XYZW_TO_WXYZ], angles]
    )
    clip = _checked(qpos, _stored_rate(arrays, fps), model, "frame {}".format)

    # The layouts differ in their orders of joints and quaternions, and only this would tell.
    misses = np.linalg.norm(frames_of(model, clip, tuple(links)).link_position - positions, axis=-1)
    for frame, link in np.argwhere(misses > _LINK_TOLERANCE)[:1]:
        raise _Unfit(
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
        raise _Unfit(f"it has no array {key}.")
    array = arrays[key]
    names = _names(arrays[names_key]) if names_key in arrays else wanted
    if array.shape[1:] != (len(names), *shape) or array.dtype.kind not in "fiu":
        expected = ", ".join(map(str, ("frames", len(names), *shape)))
        raise _Unfit(f"{key} is {array.dtype} of shape {array.shape}, not numbers of ({expected}).")
    for name in wanted:
        if names.count(name) != 1:
            raise _Unfit(f"its {names_key} must have {name} once.")
    array = array[:, [names.index(name) for name in wanted]].astype(float)
    for frame, column, *_ in np.argwhere(~np.isfinite(array))[:1]:
        raise _Unfit(f"frame {frame} of {key} has a NaN or infinity for {wanted[column]}.")
    return array


def _names(array: np.ndarray) -> list[str]:
    return [x.decode(errors="replace") if isinstance(x, bytes) else str(x) for x in array.ravel()]


def _stored_rate(arrays: dict[str, np.ndarray], given: float | None) -> float:
    if "fps" not in arrays:
        if given is None:
            raise _Unfit("it has no array fps. Give its frame rate as motion_fps.")
        return given
    if arrays["fps"].size != 1 or arrays["fps"].dtype.kind not in "fiu":
        raise _Unfit("its fps must be one number.")
    stored = float(arrays["fps"].item())
    if given is not None and not math.isclose(given, stored, rel_tol=1e-6):
        raise _Unfit(f"its fps is {stored:g}, but motion_fps is {given:g}. Leave that out.")
    return stored


def _check_timing(frames: int, fps: float) -> None:
    if not 0 < fps < math.inf:
        raise _Unfit(f"its frame rate must be above zero, not {fps:g}.")
    if frames < 2:
        raise _Unfit(f"it needs at least 2 frames, and has {frames}.")
    if (frames - 1) / fps > MOST_SECONDS:
        raise _Unfit(f"at {fps:g} frames a second it lasts over {MOST_SECONDS} s. Cut it shorter.")


def _checked(
    qpos: np.ndarray, fps: float, model: mujoco.MjModel, place: Callable[[int], str]
) -> Clip:
    _check_timing(len(qpos), fps)
    is_astray = (np.abs(qpos[:, :2]) > _FURTHEST).any(axis=1) | (np.abs(qpos[:, 2]) > _HIGHEST)
    for frame in np.flatnonzero(is_astray)[:1]:
        raise _Unfit(f"{place(frame)} has the base at {qpos[frame, :3].tolist()}. Give metres.")
    norms = np.linalg.norm(qpos[:, 3:7], axis=1)
    for frame in np.flatnonzero(np.abs(norms - 1) > _UNIT_TOLERANCE)[:1]:
        raise _Unfit(
            f"{place(frame)} has a quaternion of length {norms[frame]:.3g}, not 1. Check the "
            "order of the columns."
        )
    low, high = model.jnt_range[1:].T
    excess = np.abs(qpos[:, 7:] - np.clip(qpos[:, 7:], low, high))
    for frame, joint in np.argwhere(excess > _RANGE_TOLERANCE)[:1]:
        raise _Unfit(
            f"{place(frame)} has {qpos[frame, 7 + joint]:g} for {_joint_names(model)[joint]}, "
            f"whose range is {low[joint]:g} to {high[joint]:g}. Give radians, in the robot's "
            "order of joints."
        )
    qpos[:, 3:7] /= norms[:, None]
    return Clip(qpos, fps)


def _joint_names(model: mujoco.MjModel) -> list[str]:
    return [model.joint(index).name for index in range(1, model.njnt)]
