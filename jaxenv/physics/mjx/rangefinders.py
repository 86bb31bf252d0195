"""Rangefinders, on sites and on cameras."""

import collections
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxenv.physics.mjx import surfaces
from jaxenv.physics.mjx.compat import mjx
from jaxenv.physics.mjx.geometry import Geom, direction_and_length, dot, quotient, table
from jaxenv.physics.mjx.loops import Loops, Rows, concatenated, row


class _Ray(NamedTuple):
    origin: jax.Array
    direction: jax.Array
    body: jax.Array  # whose geoms it passes through
    depth: jax.Array  # for each metre along it


def seen_geoms(model: mujoco.MjModel) -> np.ndarray:
    """The ids of those that rays meet."""
    alpha = np.r_[model.mat_rgba[:, 3], 0][model.geom_matid]
    return np.flatnonzero(np.where(model.geom_matid < 0, model.geom_rgba[:, 3], alpha))


def with_ranges(nominal: mujoco.MjModel, data: mjx.Data, loops: Loops) -> mjx.Data:
    sensors = np.flatnonzero(nominal.sensor_type == mujoco.mjtSensor.mjSENS_RANGEFINDER)
    if not sensors.size or nominal.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR:
        return data
    bundles = [_rays(nominal, data, int(sensor)) for sensor in sensors]
    measure = functools.partial(_measured, nominal, data, loops)
    _, fields = loops.fold(lambda ray: ((), measure(ray)), (), Rows(concatenated(bundles), None))
    values, end = data.sensordata, 0
    for sensor, rays in zip(sensors, bundles, strict=True):
        start, end, wanted = end, end + len(rays.body), nominal.sensor_intprm[sensor, 0]
        own = jnp.column_stack([x[start:end] for i, x in enumerate(fields) if wanted >> i & 1])
        if (cutoff := nominal.sensor_cutoff[sensor]) > 0:
            own = jnp.clip(own, -cutoff, cutoff)
        values = values.at[nominal.sensor_adr[sensor] + np.arange(own.size)].set(own.ravel())
    return data.replace(sensordata=values)


def _rays(nominal: mujoco.MjModel, data: mjx.Data, sensor: int) -> _Ray:
    part = int(nominal.sensor_objid[sensor])
    if nominal.sensor_objtype[sensor] == mujoco.mjtObj.mjOBJ_SITE:
        body = jnp.array([nominal.site_bodyid[part]], int)
        return _Ray(data.site_xpos[None, part], data.site_xmat[None, part, :, 2], body, jnp.ones(1))
    width, height = nominal.cam_resolution[part]
    pixels = np.indices((height, width))[::-1].reshape(2, -1).T + 0.5
    offsets, ways = np.zeros((len(pixels), 3)), np.tile([0.0, 0, -1], (len(pixels), 1))
    if nominal.cam_projection[part] == mujoco.mjtProjection.mjPROJ_ORTHOGRAPHIC:
        offsets[:, :2] = (pixels / (width, height) - 0.5) * (1, -1) * nominal.cam_fovy[part]
    else:
        pitch = 2 * np.tan(np.radians(nominal.cam_fovy[part]) / 2) / height
        ways[:, :2] = (pixels - (width / 2, height / 2)) * (pitch, -pitch)
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    origins, directions = (dot(x[:, None], data.cam_xmat[part]) for x in (offsets, ways))
    body = jnp.full(len(pixels), nominal.cam_bodyid[part], int)
    return _Ray(data.cam_xpos[part] + origins, directions, body, jnp.asarray(-ways[:, 2]))


def _measured(nominal: mujoco.MjModel, data: mjx.Data, loops: Loops, ray: _Ray) -> tuple[Any, ...]:
    """MuJoCo's fields: dist, dir, origin, point, normal and depth."""
    alike = collections.defaultdict(list)
    for geom in seen_geoms(nominal):
        alike[nominal.geom_type[geom], nominal.geom_dataid[geom]].append(geom)
    best = jnp.full((), jnp.inf, float), jnp.zeros(3)
    for (kind, asset), ids in alike.items():
        found = _nearest(nominal, data, loops, ray, surfaces.cast(nominal, kind, asset, loops), ids)
        best = jax.tree.map(functools.partial(jnp.where, found[0] < best[0]), found, best)
    is_hit, (normal, _) = best[0] < jnp.inf, direction_and_length(best[1])
    distance = jnp.where(is_hit, best[0], 0)
    return (
        jnp.where(is_hit, distance, -1),
        is_hit * ray.direction,
        ray.origin,
        is_hit * (ray.origin + distance * ray.direction),
        is_hit * normal,
        jnp.where(is_hit, distance * ray.depth, -1),
    )


def _nearest(
    nominal: mujoco.MjModel, data: mjx.Data, loops: Loops, ray: _Ray, cast: Any, members: list[int]
) -> surfaces.Hit:
    ids = np.array(members)
    shape = table((nominal.geom_size[ids], nominal.geom_rbound[ids]))
    geoms = Geom(data.geom_xpos[ids], data.geom_xmat[ids], *shape), table(nominal.geom_bodyid[ids])

    def hit(both: tuple[Geom, jax.Array]) -> surfaces.Hit:
        distance, normal = cast(*jax.lax.stop_gradient((both[0], ray.origin, ray.direction)))
        return jnp.where(both[1] == ray.body, jnp.inf, distance), normal

    geom, body = row(geoms, loops.least(lambda x: hit(x)[0], geoms) if len(ids) > 1 else 0)
    distance, normal = hit((geom, body))
    # The search has no derivative, so the distance takes that of the plane that was hit.
    place = geom.local(ray.origin - geom.pos + jnp.nan_to_num(distance, posinf=0) * ray.direction)
    moved = dot(geom.world(place - jax.lax.stop_gradient(place)), normal)
    return distance - quotient(moved, dot(ray.direction, normal), 0), normal
