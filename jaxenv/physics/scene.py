"""A compiled model, with the places of its joints and readings."""

import copy
import hashlib
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from flax.core import FrozenDict
from jax.typing import ArrayLike

from jaxenv._util.checks import check_name, check_names
from jaxenv.physics.names import part_names
from jaxenv.physics.poses import model_mocap
from jaxenv.physics.readings import Names, Reading, add_sensors
from jaxenv.physics.state import Layout, Physics

MODEL_PARAMS = (
    "actuator_biasprm",
    "actuator_gainprm",
    "actuator_gear",
    "body_inertia",
    "body_ipos",
    "body_mass",
    "dof_armature",
    "dof_damping",
    "geom_friction",
    "jnt_stiffness",
    "pair_friction",
)
"""The `MjModel` fields that may differ from episode to episode, on every engine."""

HIDDEN_STATE: dict[str, Callable[[mujoco.MjModel], object]] = {
    "actuator or sensor delays": lambda model: model.nhistory,
    "plugins with state": lambda model: model.npluginstate,
    "plastic deformation": lambda model: model.nplastic,
    "a clock sensor": lambda model: mujoco.mjtSensor.mjSENS_CLOCK.value in model.sensor_type,
    "sleeping": lambda model: model.opt.enableflags & mujoco.mjtEnableBit.mjENBL_SLEEP,
}
"""Refused on every engine: `Physics` is all that lasts from step to step."""

# A state may hold only the first columns of these: they have ten, and a servo uses up to three.
_MOSTLY_UNUSED = ("actuator_gainprm", "actuator_biasprm")

JointValues = ArrayLike | Mapping[str, ArrayLike]
"""A whole `qpos` or `qvel`, or values for some joints by name."""
ByName = Mapping[str, ArrayLike]


class Scene:
    """A model compiled with its readings' sensors. Scenes with equal contents are equal."""

    def __init__(self, spec: mujoco.MjSpec, readings: Mapping[str, Reading]) -> None:
        self.spec = spec = spec.copy()
        groups = {sensor.name: [sensor] for sensor in spec.sensors if sensor.name}
        for name, reading in readings.items():
            if name in groups:
                raise ValueError(f"The scene has a sensor named {name!r}: rename the reading.")
            groups[name] = add_sensors(spec, reading)
        model = spec.compile()
        # Else `mj_setConst` refuses to move the centre of mass of a body that has no joint.
        model.body_simple[model.body_dofnum == 0] = 0
        self._models = {False: model, True: copy.copy(model)}
        if features := hidden_state(model):
            raise ValueError(
                f"The scene uses {' and '.join(features)}, whose state jaxenv does not carry "
                "between steps. Remove that, and keep such data in the task's Buffers."
            )

        layout = {}
        for name, sensors in sorted(groups.items()):
            start, size = int(model.sensor_adr[sensors[0].id]), int(model.sensor_dim[sensors[0].id])
            is_single = name not in readings or isinstance(readings[name].names, str)
            layout[name] = (
                start,
                (() if is_single else (len(sensors),)) + ((size,) if size > 1 else ()),
            )
        self._layout: Layout = FrozenDict(layout)
        is_force = model.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
        self.is_force = np.repeat(is_force, model.sensor_dim)
        """(nsensordata,) which sensor values depend on forces, not on the state alone."""

        self._joints = part_names(model, "joint")
        binary = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, binary)
        self._digest = hashlib.sha256(binary.tobytes() + repr(layout).encode()).hexdigest()

    @property
    def model(self) -> mujoco.MjModel:
        # JAX remembers the precision at which it first met a NumPy array, and fails on meeting
        # it again at the other. So each precision has its own arrays.
        return self._models[jax.enable_x64.value]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scene) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"Scene({self._digest[:8]})"

    def at_rest(self) -> Physics:
        """The model's reference pose, with all readings zero."""
        model = self.model
        return Physics(
            qpos=jnp.asarray(model.qpos0, float),
            qvel=jnp.zeros(model.nv),
            act=jnp.zeros(model.na),
            qacc_warmstart=jnp.zeros(model.nv),
            sensordata=jnp.zeros(model.nsensordata),
            _layout=self._layout,
        )

    def at_keyframe(self, keyframe: str | ArrayLike) -> Physics:
        """A keyframe's state, by its name or by an index, which may be traced."""
        model = self.model
        if isinstance(keyframe, str):
            check_name("keyframe", keyframe, keys := part_names(model, "key"))
            keyframe = keys[keyframe]
        index = jnp.asarray(keyframe)
        is_beyond = isinstance(keyframe, int | np.integer) and not 0 <= keyframe < model.nkey
        if not model.nkey or is_beyond or index.shape or index.dtype.kind not in "iu":
            raise ValueError(
                f"The scene has {model.nkey} keyframes. Give a name or an index, not {keyframe}."
            )
        fields = {name: getattr(model, f"key_{name}") for name in ("qpos", "qvel", "act")}
        if model.nmocap:
            parts = (
                x.reshape(model.nkey, model.nmocap, -1) for x in (model.key_mpos, model.key_mquat)
            )
            fields["mocap"] = np.concatenate(list(parts), axis=-1)
        # A traced index that is out of range gives NaN, which ends the episode as diverged.
        rows = {
            name: jnp.asarray(x).at[index].get(mode="fill") for name, x in fields.items() if x.size
        }
        return self.at_rest().replace(**rows)

    def activated(self, physics: Physics, act: ArrayLike | ByName | None) -> Physics:
        """Writes `act`, whole or by actuator name."""
        model = self.model
        if not isinstance(act, Mapping):
            return physics if act is None else physics.replace(act=_shaped("act", act, (model.na,)))
        ids = {k: i for k, i in part_names(model, "actuator").items() if model.actuator_actnum[i]}
        check_names("actuator with an activation", act, ids)
        entries = {
            model.actuator_actadr[ids[name]]: _shaped(
                f"act[{name!r}]",
                jnp.atleast_1d(jnp.asarray(x)),
                (model.actuator_actnum[ids[name]],),
            )
            for name, x in act.items()
        }
        return physics.replace(act=_overwritten(physics.act, entries))

    def moved(self, physics: Physics, poses: ByName | None) -> Physics:
        """Puts mocap bodies at positions (3,), or at positions and quaternions (7,)."""
        if poses is None:
            return physics
        model, bodies = self.model, part_names(self.model, "body")
        ids = {name: model.body_mocapid[i] for name, i in bodies.items()}
        ids = {name: i for name, i in ids.items() if i >= 0}
        rows = jnp.asarray(model_mocap(model)) if physics.mocap is None else physics.mocap
        return physics.replace(mocap=_with_rows(rows, "mocap body", ids, poses))

    def xfrc_applied(self, forces: ByName | None) -> jax.Array | None:
        """(nbody, 6) from forces (3,), or forces and torques (6,), by body name."""
        if forces is None:
            return None
        model = self.model
        ids = {k: i for k, i in part_names(model, "body").items() if i}
        return _with_rows(jnp.zeros((model.nbody, 6)), "body", ids, forces)

    def joint_slots(self, field: str, joints: Names) -> np.ndarray:
        """Where joints lie in "qpos" or "qvel"; a scalar for one hinge or slide named alone."""
        model = self.model
        starts = model.jnt_qposadr if field == "qpos" else model.jnt_dofadr
        ends = np.r_[starts[1:], model.nq if field == "qpos" else model.nv]
        names = [joints] if isinstance(joints, str) else joints
        check_names("joint", names, self._joints)
        ids = [self._joints[name] for name in names]
        slots = np.array([slot for i in ids for slot in range(starts[i], ends[i])], int)
        return slots.squeeze() if isinstance(joints, str) else slots

    def joint_values(self, physics: Physics, field: str, joints: Names) -> jax.Array:
        slots, array = self.joint_slots(field, joints), getattr(physics, field)
        if slots.size and (np.diff(slots.ravel()) == 1).all():  # a slice is cheaper than a gather
            return array[slots.min() : slots.max() + 1].reshape(slots.shape)
        return array[slots]

    def assign(self, physics: Physics, **fields: JointValues | None) -> Physics:
        """Writes `qpos=` and `qvel=`, whole or by joint name. The readings are left stale."""
        for field, values in fields.items():
            array = getattr(physics, field)
            if isinstance(values, Mapping):
                entries = {}
                for joint, value in values.items():
                    slots = self.joint_slots(field, joint)
                    value = _shaped(f"{field}[{joint!r}]", value, slots.shape)
                    entries[slots.min()] = value.ravel()
                array = _overwritten(array, entries)
            elif values is not None:
                array = _shaped(field, values, array.shape)
            physics = physics.replace(**{field: array})
        return physics

    def param_shape(self, field: str, given: tuple[int, ...]) -> tuple[int, ...]:
        """The field's shape, or `given` if that is of its first columns and it may be cut so."""
        whole = getattr(self.model, field).shape
        is_cut = field in _MOSTLY_UNUSED and given[:-1] == whole[:-1] and given[-1] < whole[-1]
        return given if is_cut else whole

    def whole_params(self, params: Mapping[str, jax.Array]) -> dict[str, jax.Array]:
        """`params` with the columns that were left out taken from the model."""
        return dict(params) | {
            field: jnp.hstack([value, getattr(self.model, field)[:, value.shape[1] :]])
            for field, value in params.items()
            if field in _MOSTLY_UNUSED
        }

    def model_params(self, values: Mapping[str, ArrayLike]) -> FrozenDict[str, jax.Array]:
        """Checks per-episode model values against the model, and freezes them."""
        params = {}
        for field, value in values.items():
            check_name("model parameter", field, MODEL_PARAMS)
            shape = self.param_shape(field, jnp.asarray(value).shape)
            params[field] = _shaped(f"model_params[{field!r}]", value, shape)
        simple = np.flatnonzero(self.model.body_simple)
        if "body_ipos" in params and simple.size:
            names = [self.model.body(body).name or int(body) for body in simple]
            raise ValueError(
                f"body_ipos cannot vary, since MuJoCo has compiled the bodies {names} with their "
                'centres of mass fixed. Give them simple="false" in the scene.'
            )
        return FrozenDict(params)


def _shaped(label: str, value: ArrayLike, shape: tuple[int, ...]) -> jax.Array:
    array = jnp.asarray(value).astype(float)
    if array.shape != shape:
        raise ValueError(f"{label} must have shape {shape}, not {array.shape}.")
    return array


def _with_rows(rows: jax.Array, kind: str, ids: Mapping[str, int], values: ByName) -> jax.Array:
    """Each value takes the place of its part's row, or of the first three entries."""
    check_names(kind, values, ids)
    entries, width = {}, rows.shape[1]
    for name, value in values.items():
        entries[width * ids[name]] = array = jnp.asarray(value).astype(float)
        if array.shape not in ((3,), (width,)):
            raise ValueError(
                f"The {kind} {name!r} takes shape (3,) or ({width},), not {array.shape}."
            )
    return _overwritten(rows.ravel(), entries).reshape(rows.shape)


def _overwritten(array: jax.Array, entries: Mapping[int, jax.Array]) -> jax.Array:
    """`array` with runs of values written at given starts; compiles to less than scatters do."""
    parts, end = [], 0
    for start in sorted(entries):
        parts += [array[end:start], entries[start]]
        end = start + len(entries[start])
    return jnp.concatenate([*parts, array[end:]])


def hidden_state(model: mujoco.MjModel) -> list[str]:
    return [feature for feature, is_used in HIDDEN_STATE.items() if is_used(model)]
