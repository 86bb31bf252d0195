"""Writes features.md from the lists that the engines use: python docs/make_features.py"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import mujoco

from jaxenv.physics.mjx import features
from jaxenv.physics.mjx.colliders import KNOWN, MESH
from jaxenv.physics.mjx.support import unlisted_fields, word
from jaxenv.physics.scene import HIDDEN_STATE

_HEAD = """# MJCF features by engine

<!-- Written by make_features.py: edit that, and run it. -->

An engine refuses a model with a feature that it lacks, and names it. The words are those of
`mujoco.MjSpec`. `simd` and `mjx` also refuse [a few combinations](engines.md#what-is-supported).
`warp` has the features of MuJoCo Warp, and `jaxenv check MODEL --engine warp` tells for one model.

| Part | Features | `mujoco` | `mjx` | `simd` |
| --- | --- | --- | --- | --- |
"""
_ALL, _NOT_SIMD, _ONLY_MUJOCO, _NONE = (["yes"] * n + ["no"] * (3 - n) for n in (3, 2, 1, 0))
_OF_HIDDEN_STATE = ("clock", "sleep", "springyield", "nsample", "interp", "delay", "interval")
_UNUSED = ("undefined", "distance")  # MuJoCo itself refuses these


def page() -> str:
    rows = ([part, ", ".join(names), *marks] for part, names, marks in _rows() if names)
    return _HEAD + "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _rows() -> Iterator[tuple[str, list[str], list[str]]]:
    choices = {f"option `{name}`": x for name, x in (features.OPTIONS | features.FLAGS).items()}
    choices |= {f"{part} `{name.split('_')[1]}`": x for (part, name), x in features.TYPES.items()}
    for part, (kind, known) in choices.items():
        values = (x for name, x in kind.__members__.items() if "_" in name)  # the rest are counts
        names = [word(x) for x in values if word(x) not in (*_OF_HIDDEN_STATE, *_UNUSED)]
        yield part, [x for x in names if x in known.split()], _ALL
        yield part, [x for x in names if x not in known.split()], _ONLY_MUJOCO

    yield "other attributes", ["all that no row below names"], _ALL
    fields = [(kind, name) for kind, names in unlisted_fields().items() for name in names]
    fields = [f"{kind} `{name}`" for kind, name in fields if name not in _OF_HIDDEN_STATE]
    yield "other attributes", fields, _ONLY_MUJOCO

    shapes = [word(mujoco.mjtGeom(x)) for x in range(MESH + 1)]
    for first, found in itertools.groupby(sorted(KNOWN), key=lambda pair: pair[0]):
        yield f"contacts of {shapes[first]} with", [shapes[second] for _, second in found], _ALL
    yield "contacts", ["all other pairs of shapes"], _ONLY_MUJOCO

    yield "model", list(features.ABSENT), _ONLY_MUJOCO
    limits = {what: most for what, (_, most) in features.MOST_ON_SIMD.items()}
    yield "model", [f"over {n:,} {what}" if n else what for what, n in limits.items()], _NOT_SIMD
    yield "model", list(HIDDEN_STATE), _NONE


if __name__ == "__main__":
    (Path(__file__).parent / "features.md").write_text(page(), encoding="utf-8")
