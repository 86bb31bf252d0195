"""Some envs of one model as the nodes of a Viser scene."""

import itertools
import math
from typing import Any

import mujoco
import numpy as np
import viser

from jaxenv.render import shading
from jaxenv.render.browser.frames import Frames
from jaxenv.render.browser.solids import BOX, Solid, rgba_of, scales, solids, unit_shape
from jaxenv.render.camera import aim, model_camera
from jaxenv.render.geoms import HEIGHTFIELD, PLANE, is_pale, visible_ids
from jaxenv.render.picture import RenderOptions

WORLD = "/world"
"""The node whose children are in the model's coordinates. It moves when the camera follows."""
_WIDEST_ROOM = 10.0  # m; fixed shapes that span more are a terrain, which the envs share
_HAZE = (226, 232, 240)


class Stage:
    """`first` has a moment for each env. Nodes go by numbers, since a name could be a path.

    Viser's batched meshes are not used: a browser moves them a frame later than other nodes.

    Attributes:
        offsets: (envs, 3) how far each env is drawn from the model's origin.
        size: about how far the moving shapes of one env spread, in m.
        parts: the node of each solid that moves, with its env's index and its body's id.
        follows: whether the picture moves with the first env, as the model's camera would.
    """

    def __init__(self, server: viser.ViserServer, model: mujoco.MjModel, first: Frames) -> None:
        self._scene, self._model, self._numbers = server.scene, model, itertools.count()
        self._world = self._scene.add_frame(WORLD, show_axes=False)
        self._camera, self.follows = RenderOptions().camera_in(model), True
        self._home = self._eye(first)
        count, every = len(first.places), solids(model)
        moves = (model.body_weldid > 0) | (model.body_mocapid[model.body_rootid] >= 0)
        moving, fixed = ([x for x in every if moves[x.body] == flag] for flag in (True, False))
        self.size = _span(moving, first)
        is_shared = _span(fixed, first) > _WIDEST_ROOM
        self.offsets = _grid(count) * (0 if is_shared else 1.5 * _span(every, first))

        tint = shading.SLATE if is_pale(model) else (1, 1, 1)
        if is_shared:  # the sun would bleach a terrain, beside the plane that it does not light
            shade = (*np.multiply(tint, 0.4), 1)
            fixed = [x._replace(rgba=tuple(np.multiply(x.rgba, shade))) for x in fixed]
        self._add_planes(first, tint)
        self._add_lights()
        self.parts: list[tuple[Any, int, int]] = []
        self._movers: list[list[Any]] = []  # by env, in the order of `Frames.places`
        self._shapes: list[list[Any]] = []
        for env, offset in enumerate(self.offsets):
            room = self._add_frame(WORLD, position=offset).name
            movers = self._add_bodies(room)
            self.parts += [(self._add(movers[x.body].name, x), env, x.body) for x in moving]
            for solid in [] if is_shared and env else fixed:
                self._add(movers[solid.body].name, solid)
            for ghost in first.ghosts:
                movers += (bodies := self._add_bodies(room))
                for solid in moving:
                    self._add(bodies[solid.body].name, solid, (*ghost.rgb[env], ghost.opacity))
            self._shapes.append([])
            for kind, opacity in zip(first.shapes.types, first.shapes.opacities, strict=True):
                movers.append(self._add_frame(room))
                shape = Solid(0, unit_shape(kind), (1, 1, 1, opacity), kind == BOX)
                self._shapes[env].append(self._add(movers[-1].name, shape))
            self._movers.append(movers)
        self._places = np.full_like(first.places, np.nan)
        self._looks = np.full((*first.shapes.size.shape[:2], 6), np.nan)
        self._aim(server.initial_camera, first)
        self.show(first)

    def show(self, frames: Frames) -> None:
        """`frames` has a moment for each env. Only what has changed is sent."""
        places, shapes = frames.places, frames.shapes
        for name, columns in (("position", slice(3)), ("wxyz", slice(3, 7))):
            for env, index in np.argwhere((places != self._places)[..., columns].any(axis=-1)):
                setattr(self._movers[env][index], name, places[env, index, columns])
        looks = np.dstack([shapes.size, shapes.rgb]).round(4)
        for env, index in np.argwhere((looks != self._looks).any(axis=-1)):
            node, (size, rgb) = self._shapes[env][index], np.split(looks[env, index], 2)
            scale = scales(shapes.types[index], size)
            node.visible, node.color = bool(scale.all()), _displayed(rgb)
            node.scale = tuple(scale.tolist()) if scale.all() else 1.0
        self._places, self._looks = places, looks
        if self.follows:  # a replay cannot move the camera, so the world moves the other way
            self._world.position = self._home - self._eye(frames)

    def _add_frame(self, parent: str, **pose: Any) -> Any:
        return self._scene.add_frame(f"{parent}/{next(self._numbers)}", show_axes=False, **pose)

    def _add_bodies(self, room: str) -> list[Any]:
        bodies = [self._add_frame(room)]
        for parent in self._model.body_parentid[1:]:
            bodies.append(self._add_frame(bodies[parent].name))
        return bodies

    def _add_lights(self) -> None:
        """Viser's own wash pale colours out, and hide a terrain's relief."""
        scene = self._scene
        scene.configure_default_lights(enabled=False)
        scene.configure_environment_map(None)
        scene.add_light_hemisphere(
            "/sky", ground_color=(110,) * 3, intensity=1.2, position=(0, 0, 1)
        )
        sun = tuple(shading.SUN * (1.4, 1.4, 1))
        scene.add_light_directional("/sun", intensity=1.8, cast_shadow=True, position=sun)
        scene.set_background_image(np.full((1, 1, 3), _HAZE, np.uint8), "png")

    def _add(self, parent: str, solid: Solid, rgba: Any = None) -> Any:
        name, mesh = f"{parent}/{next(self._numbers)}", solid.mesh
        if solid.is_textured and rgba is None:
            return self._scene.add_mesh_trimesh(name, mesh)
        *rgb, opacity = solid.rgba if rgba is None else rgba
        return self._scene.add_mesh_simple(
            name,
            mesh.vertices,
            mesh.faces,
            color=_displayed(rgb),
            opacity=None if opacity == 1 else float(opacity),
            flat_shading=bool(solid.is_faceted),
            cast_shadow=bool(opacity == 1),
        )

    def _add_planes(self, first: Frames, tint: tuple[float, ...]) -> None:
        model = self._model
        # Else the ground would show through a heightfield's lowest parts, in stripes.
        sunk = 0.01 * (HEIGHTFIELD in model.geom_type)
        for geom in (x for x in visible_ids(model) if model.geom_type[x] == PLANE):
            *rgb, opacity = rgba_of(model, geom)
            colour, turn = np.multiply(rgb, tint), first.poses.geom_xmat[0, geom]
            mujoco.mju_mat2Quat(quat := np.zeros(4), turn.astype(float))
            plane, lines = (_displayed(x * colour) for x in (0.8, 0.55))
            self._scene.add_grid(
                f"{WORLD}/plane{geom}",
                *(2 * np.where(model.geom_size[geom, :2] > 0, model.geom_size[geom, :2], 500)),
                cell_color=lines,
                section_color=lines,
                plane_color=plane,
                plane_opacity=opacity,
                shadow_opacity=0.3,
                fade_distance=60,
                position=first.poses.geom_xpos[0, geom] - sunk * turn[2::3],
                wxyz=quat,
            )

    def _aim(self, camera: viser.InitialCameraConfig, first: Frames) -> None:
        """As the model's own camera, but from far enough to see every env beside the panel."""
        lens = aim(self._model, _first(first), self._camera)
        eye, back = np.asarray(lens.pos), np.asarray(lens.mat)[:, 2]
        reach = max(float((eye - first.poses.subtree_com[0, 0]) @ back), 0.1)
        target, spread = eye - reach * back + self.offsets.mean(axis=0), np.ptp(self.offsets)
        camera.look_at, camera.fov = target, math.radians(lens.fovy)
        camera.position = target + 1.25 * (reach + spread) * back + (0, 0, 0.5 * spread)

    def _eye(self, frames: Frames) -> np.ndarray:
        model, poses = self._model, _first(frames)
        index = model_camera(model, self._camera)
        return poses.subtree_com[0] if index is None else poses.cam_xpos[index]


def _first(frames: Frames) -> Any:
    return type(frames.poses)(**{name: x[0] for name, x in vars(frames.poses).items()})


def _span(parts: list[Solid], frames: Frames) -> float:
    """About how far those solids spread in the first env, in m."""
    if not parts:
        return 0.0
    xpos, xmat = frames.poses.xpos[0], frames.poses.xmat[0].reshape(-1, 3, 3)
    points = [xpos[x.body] + x.mesh.vertices @ xmat[x.body].T for x in parts]
    return float(np.ptp(np.vstack(points), axis=0).max())


def _grid(count: int) -> np.ndarray:
    rows, columns = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return np.c_[columns, rows, np.zeros(count)].astype(np.float32)


def _displayed(rgb: Any) -> Any:
    """A linear colour in sRGB, and a little darker, as Viser's lights are bright."""
    return tuple(round(255 * min(max(float(x), 0), 1) ** 0.7) for x in rgb)
