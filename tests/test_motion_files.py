"""Users' clips, in every layout and with the usual mishaps."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation, Slerp

import jaxenv
from jaxenv.robots import G1
from jaxenv.robots.scene import build_scene
from jaxenv.tasks.locomotion.motion import files

MODEL = build_scene(G1, 0.005).compile()
TIMES = np.arange(13) / 30
TURNS = Rotation.from_rotvec(np.outer(TIMES, (0.3, -0.2, 9)))
ROWS = np.column_stack(
    [TIMES, -TIMES, 0.8 + 0 * TIMES, TURNS.as_quat(canonical=True), G1.home + 0.3 * TIMES[:, None]]
).round(6)
QPOS = ROWS[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 36)]]
LINES = [",".join(map(str, row)) for row in ROWS]
PLAIN = "\n".join(LINES)
HEADER = ",".join(["x", "y", "z", "qx", "qy", "qz", "qw", *G1.joint_names]) + "\n"
LINKS = np.array([link.name for link in G1.links])


def read(content, fps=30):
    Path("clip.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return files.read_clip(Path("clip.csv"), fps, MODEL)


def archive():
    data, poses = mujoco.MjData(MODEL), []
    for data.qpos[:] in QPOS:
        mujoco.mj_kinematics(MODEL, data)
        poses.append(np.hstack([data.xpos[1:], data.xquat[1:]]))
    positions, quats = np.split(np.array(poses), [3], axis=-1)
    return {"fps": [30], "joint_pos": QPOS[:, 7:], "body_pos_w": positions, "body_quat_w": quats}


def read_archive(arrays, fps=None):
    np.savez_compressed("clip.npz", **{name: x for name, x in arrays.items() if x is not None})
    return files.read_clip(Path("clip.npz"), fps, MODEL)


def with_cell(row, column, text):
    lines = [line.split(",") for line in LINES]
    lines[row][column] = text
    return "\n".join(map(",".join, lines))


def text_of(rows):
    return "\n".join(",".join(map(str, row)) for row in rows)


def named(root, joints=G1.joint_names):
    return text_of([[*root, *joints], *QPOS])


# As Isaac Lab orders them: the joints of one depth, and then those of the next.
DEPTHS = [*range(6), *range(6), 0, 1, 2, *range(3, 10), *range(3, 10)]
STILL = np.tile([0, 0, G1.height, 0, 0, 0, 1, *G1.home], (9, 1))
VARIANTS = {
    "plain": PLAIN,
    "header": HEADER + PLAIN,
    "numbered header": ",".join(map(str, range(36))) + "\n" + PLAIN,
    "semicolons": (HEADER + PLAIN).replace(",", ";"),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "  "),
    "padding": PLAIN.replace(",", " , "),
    "trailing commas": PLAIN.replace("\n", ",\n") + ",",
    "CRLF": PLAIN.replace("\n", "\r\n") + "\r\n",
    "BOM": "\ufeff" + PLAIN,
    "quoted": '"' + (HEADER + PLAIN).replace(",", '","').replace("\n", '"\n"') + '"',
    "NumPy's header": "# " + (HEADER + PLAIN).replace(",", " "),
    "unknown names": ",".join(f"c{i}" for i in range(36)) + "\n" + PLAIN,
    "wxyz": named(["root_x", "root_y", "root_z", "root_qw", "root_qx", "root_qy", "root_qz"]),
    "capitals and prefixes": named(
        ["X", "Y", "Z", "QW", "QX", "QY", "QZ"],
        [f"g1/{x}".replace("left", "L").replace("right", "R") for x in G1.joint_names],
    ),
    "wxyz, bare": named(["x", "y", "z", "w", "x", "y", "z"]),
    "wxyz, in words": named(
        [*(f"Base Pos {x} (m)" for x in "XYZ"), *(f"baseRot{x}" for x in "WXYZ")],
        [f"dof_{i}" for i in range(29)],
    ),
    "shuffled, with a time": "\n".join(
        ",".join(np.array([*line.split(","), time])[np.random.default_rng(0).permutation(37)])
        for line, time in zip(
            (HEADER.replace("_joint", "") + PLAIN).split("\n"), ["time", *TIMES], strict=True
        )
    ),
    "blank lines": "\n" + HEADER + PLAIN.replace("\n", "\n \n") + "\n,,,\n\n",
    "all": "\ufeff\r\n" + (HEADER + PLAIN).replace(",", ";").replace("\n", "\r\n\r\n"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_way_a_csv_was_saved_changes_nothing(variant):
    np.testing.assert_allclose(read(VARIANTS[variant]).qpos, QPOS, atol=1e-6)


@pytest.mark.parametrize(
    ("content", "fps", "message"),
    [
        (PLAIN, None, "frame rate. Give it as motion_fps"),
        (PLAIN, 0, "above zero"),
        (PLAIN, 0.001, "lasts over 600 s"),
        (HEADER + "\n" + with_cell(4, 35, "0,0"), 30, "row 7 has 37 columns, not 36"),
        (PLAIN[:-60], 30, "row 13 has"),
        (with_cell(0, 10, "nan"), 30, "row 1 has 'nan' for left_knee_joint"),
        (with_cell(0, 0, "x"), 30, "row 1 has 'x' for x"),
        (with_cell(2, 1, ""), 30, "row 3 has '' for y"),
        (with_cell(2, 2, "1e999"), 30, "row 3 has '1e999' for z"),
        (with_cell(5, 3, "2"), 30, "row 6 has a quaternion of length"),
        (with_cell(5, 10, "38"), 30, "row 6 has 38 for left_knee_joint.*radians"),
        (with_cell(3, 2, "80"), 30, "row 4 has the base at.*metres"),
        (with_cell(3, 0, "1e39"), 30, "row 4 has the base at"),
        (PLAIN + "\n0.5", 30, "row 14 has 1 columns"),
        (PLAIN + "\n" + "," * 35 + "\n" + PLAIN, 30, "row 14 has empty cells"),
        (named(["x", "y", "z", "qw", "a", "b", "c"]), 30, "order of its own, and lacks qx, qy"),
        (text_of([["c"] * 37, *np.c_[STILL, STILL[:, 0]]]), 30, "row 2 has 37 columns"),
        (HEADER.replace("_pitch", "_p") + PLAIN, 30, "'left_hip_p_joint', which names no joint"),
        (HEADER.replace("qy", "qx") + PLAIN, 30, "names qx twice"),
        (text_of(STILL[:, [0, 1, 2, 6, 3, 4, 5, *range(7, 36)]]), 30, "quaternions are wxyz"),
        (text_of(STILL[:, [0, 2, 1, *range(3, 36)]]), 30, "y is up"),
        (text_of(STILL[:, [*range(7), *7 + np.argsort(DEPTHS, kind="stable")]]), 30, "Isaac Lab"),
        (text_of(STILL[:, [*range(7), *range(22, 36), *range(7, 22)]]), 30, "order of joints"),
        (text_of(STILL + np.eye(36)[2] + np.eye(36)[1] * 5), 30, "1.0. m over the floor"),
        (PLAIN.encode("utf-16"), 30, "not text in UTF-8"),
        ("0," * 10**6, 30, "row 1 has over 10,000 characters"),
        ("\n" * 10**6, 30, "over 500,000 lines"),
        (HEADER, 30, "at least 2 frames"),
        ("", 30, "at least 2 frames"),
        (b"PK\3\4\0\0", 30, "not text"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_bad_csv_is_refused_by_name_and_row(content, fps, message):
    with pytest.raises(ValueError, match=f"clip.csv.*{message}"):
        read(content, fps)


def test_a_clip_that_lies_on_the_floor_or_faces_any_way_is_read():
    rng, rows = np.random.default_rng(0), STILL.copy()
    for pitch, height in [(0, G1.height), (np.pi / 2, 0.2), (-np.pi / 2, 0.12)] * 5:
        turn = Rotation.from_euler("ZY", [rng.uniform(-np.pi, np.pi), pitch])
        rows[:, 2], rows[:, 3:7] = height, turn.as_quat()
        np.testing.assert_allclose(
            read(text_of(rows)).qpos[0, 3:7], turn.as_quat(scalar_first=True)
        )


def test_both_npz_layouts_give_the_csvs_clip():
    arrays, rng = archive(), np.random.default_rng(0)
    joints, links = rng.permutation(29), rng.permutation(30)
    named = {
        "schema_version": 1,
        "fps": 30,
        "joint_names": np.array(G1.joint_names)[joints],
        "joint_pos": arrays["joint_pos"][:, joints],
        "body_names": LINKS[links],
        "body_pos_w": arrays["body_pos_w"][:, links],
        "body_quat_w": np.roll(arrays["body_quat_w"], -1, axis=-1)[:, links],
    }
    for clip in (
        read_archive(arrays),
        read_archive(named),
        read_archive(arrays | {"fps": None}, 30),
    ):
        assert clip.fps == 30
        np.testing.assert_allclose(clip.qpos, QPOS, atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "fps", "message"),
    [
        ({"fps": None}, None, "no array fps"),
        ({}, 60, "its fps is 30, but motion_fps is 60"),
        ({"joint_pos": None}, None, "no array joint_pos"),
        ({"joint_pos": QPOS[:, 13:]}, None, r"shape \(13, 23\), not numbers of \(frames, 29\)"),
        ({"joint_pos": QPOS[1:, 7:]}, None, "numbers of frames"),
        ({"joint_pos": np.where(TIMES[:, None] > 0.11, np.nan, QPOS[:, 7:])}, None, "frame 4 of"),
        ({"joint_pos": 0.5 * QPOS[:, 7:]}, None, "Isaac Lab"),
        ({"joint_names": ["hip"] * 29}, None, "must have left_hip_pitch_joint once"),
        ({"joint_names": np.array([print])}, None, "plain arrays"),
        ({"schema_version": 2}, None, "schema_version is 2"),
    ],
)
def test_a_bad_npz_is_refused(changes, fps, message):
    with pytest.raises(ValueError, match=f"clip.npz.*{message}"):
        read_archive(archive() | changes, fps)


def test_a_file_past_the_limit_is_refused_before_it_is_read():
    with Path("huge.csv").open("wb") as file:
        file.truncate(10**10)
    with pytest.raises(ValueError, match="10000 MB, over 64"):
        files.read_clip(Path("huge.csv"), 30, MODEL)
    with pytest.raises(ValueError, match="over 64"):
        read_archive(archive() | {"joint_pos": np.zeros(65 * 10**6, np.uint8)})


def test_the_task_resamples_a_clip_to_its_control_rate():
    Path("a clip.csv").write_text(PLAIN)
    env = jaxenv.make("g1-track", motion="a clip.csv", motion_fps=30)
    clip, times = env.task.clip, np.arange(21) / 50
    assert env.task.motion == str(Path("a clip.csv").absolute())
    np.testing.assert_allclose(clip.qpos[:, 7:], G1.home + 0.3 * times[:, None], atol=1e-5)
    turns = Rotation.from_quat(clip.qpos[:, 3:7], scalar_first=True)
    assert (turns.inv() * Slerp(TIMES, TURNS)(times)).magnitude().max() < 1e-5
    expected = np.tile([1, -1, 0, 0.3, -0.2, 9, *[0.3] * 29], (21, 1))
    np.testing.assert_allclose(clip.qvel, expected, atol=1e-3)

    Path("a clip.csv").write_text("\n".join(LINES[:7]))
    assert len(jaxenv.make("g1-track", motion="a clip.csv", motion_fps=30).task.clip.qpos) == 11
    with pytest.raises(FileNotFoundError, match="no motion file"):
        jaxenv.make("g1-track", motion="other.csv", motion_fps=30)
    with pytest.raises(ValueError, match="Give a file as motion"):
        jaxenv.make("g1-track", motion_fps=30)
