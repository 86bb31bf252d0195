"""What an engine cannot run in a model, or will run slowly. Nothing here compiles with JAX."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

import mujoco

from jaxenv.physics.mjx import pairs
from jaxenv.physics.mjx.colliders import most_contacts
from jaxenv.physics.mjx.model import solver_model
from jaxenv.physics.mjx.support import Remarks, against_simd, differences, obstacles
from jaxenv.physics.names import part_names
from jaxenv.physics.scene import hidden_state
from jaxenv.physics.warp_engine import WarpEngine

_MOST_CONTACTS, _MOST_PAIRS = 100, 500


@dataclasses.dataclass(frozen=True)
class Finding:
    engine: str
    verdict: Literal["CANNOT", "differs", "slow"]
    cause: str
    remedy: str

    @property
    def is_fatal(self) -> bool:
        return self.verdict == "CANNOT"

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


def diagnose(spec: mujoco.MjSpec, engines: Iterable[str]) -> list[Finding]:
    model = spec.compile()
    remedy = "Remove that from the model, and keep such data in the task's Buffers"
    lost = [(f"jaxenv does not carry the state of {x}", remedy) for x in hidden_state(model)]
    found = []
    for engine in engines:
        fatal, slow = list(lost), list(_slow_anywhere(model))
        if engine == "warp":
            fatal += WarpEngine.obstacles(model)
        elif engine != "mujoco":
            fatal += obstacles(spec, model, engine)
            found += [Finding(engine, "differs", *remark) for remark in differences(model)]
            slow += against_simd(model) if engine == "simd" else _slow_on_mjx(solver_model(model))
        found += [Finding(engine, "CANNOT", *remark) for remark in fatal]
        found += [Finding(engine, "slow", *remark) for remark in slow]
    return found


def _slow_anywhere(model: mujoco.MjModel) -> Remarks:
    if model.opt.integrator == mujoco.mjtIntegrator.mjINT_RK4:
        yield "RK4 does four steps' work in each", "Choose Euler or implicitfast, if stable"


def _slow_on_mjx(model: mujoco.MjModel) -> Remarks:
    geom_pairs = pairs.geom_pairs(model)[:, :2]
    if len(geom_pairs) > _MOST_PAIRS:
        yield (
            f"Every step tests all {len(geom_pairs):,} pairs of geoms, near or far",
            "Let fewer collide, with contype and conaffinity or with explicit pairs",
        )
    contacts = sum(most_contacts(tuple(x)) for x in model.geom_type[geom_pairs].tolist())
    if contacts > _MOST_CONTACTS and "max_contact_points" not in part_names(model, "numeric"):
        yield (
            f"Every step solves for {contacts:,} contacts, touching or not",
            'Let fewer geoms collide, or add <numeric name="max_contact_points" data="16"/>',
        )
