"""A model's visible geoms as triangles, joined for each body and colour."""

import collections
import functools
from typing import NamedTuple

import mujoco
import numpy as np
import PIL.Image
import trimesh

from jaxenv.render.geoms import HEIGHTFIELD, MESH, PLANE, colours, drawn_ids
from jaxenv.render.textures import texture_ids, texture_image

_Type = mujoco.mjtGeom
_SPHERE, _ELLIPSOID = _Type.mjGEOM_SPHERE.value, _Type.mjGEOM_ELLIPSOID.value
_CAPSULE, BOX = _Type.mjGEOM_CAPSULE.value, _Type.mjGEOM_BOX.value
_LARGEST_TEXTURE = 1024


class Solid(NamedTuple):
    body: int
    mesh: trimesh.Trimesh  # in the body's frame
    rgba: tuple[float, ...]
    is_faceted: bool

    @property
    def is_textured(self) -> bool:
        return self.mesh.visual.kind == "texture"


def solids(model: mujoco.MjModel) -> list[Solid]:
    """Planes are left out. A texture shows on a mesh with coordinates; elsewhere, its mean."""
    groups, textured = collections.defaultdict(list), []
    for geom in (x for x in drawn_ids(model) if model.geom_type[x] != PLANE):
        kind, body = model.geom_type[geom], int(model.geom_bodyid[geom])
        mesh = _mesh(model, geom).apply_transform(_placing(model, geom))
        solid = Solid(body, mesh, rgba_of(model, geom), kind not in (_SPHERE, _ELLIPSOID, _CAPSULE))
        if solid.is_textured:
            textured.append(solid)
        else:
            groups[body, solid.rgba, solid.is_faceted].append(mesh)
    joined = (
        Solid(body, trimesh.util.concatenate(meshes), rgba, is_faceted)
        for (body, rgba, is_faceted), meshes in groups.items()
    )
    return [*joined, *textured]


def rgba_of(model: mujoco.MjModel, geom: int) -> tuple[float, ...]:
    rgba, texture = colours(model)[geom], texture_ids(model)[geom]
    if texture >= 0:
        rgba[:3] *= texture_image(model, texture).mean(axis=(0, 1)) / 255
    return tuple(rgba.tolist())


@functools.cache
def unit_shape(kind: int) -> trimesh.Trimesh:
    """A sphere, a box or else a cylinder, which reaches 1 along each axis."""
    if kind in (_SPHERE, _ELLIPSOID):
        return trimesh.creation.icosphere(3)
    if kind == BOX:
        return trimesh.creation.box((2, 2, 2))
    return trimesh.creation.cylinder(1, 2, sections=32)


def scales(kind: int, size: np.ndarray) -> np.ndarray:
    """(..., 3) from `unit_shape` to MuJoCo's `size` (..., 3)."""
    axes = {_SPHERE: [0, 0, 0], _ELLIPSOID: [0, 1, 2], BOX: [0, 1, 2]}.get(kind, [0, 0, 1])
    return size[..., axes]


def _mesh(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh:
    kind, size = int(model.geom_type[geom]), model.geom_size[geom]
    if kind == MESH:
        return _asset(model, geom)
    if kind == HEIGHTFIELD:
        return _heightfield(model, model.geom_dataid[geom])
    if kind == _CAPSULE:
        return trimesh.creation.capsule(2 * size[1], size[0], count=(12, 12))
    return unit_shape(kind).copy().apply_scale(scales(kind, size))


def _asset(model: mujoco.MjModel, geom: int) -> trimesh.Trimesh:
    mesh, texture = model.geom_dataid[geom], texture_ids(model)[geom]
    rows = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    vertices = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    faces = model.mesh_face[rows]
    is_flat = texture >= 0 and model.tex_type[texture] == mujoco.mjtTexture.mjTEXTURE_2D.value
    if not is_flat or model.mesh_texcoordadr[mesh] < 0:
        return trimesh.Trimesh(vertices, faces, process=False)
    # A vertex on a seam of the texture becomes one for each side.
    pairs = np.c_[faces.ravel(), model.mesh_facetexcoord[rows].ravel()]
    pairs, faces = np.unique(pairs, axis=0, return_inverse=True)
    uv = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + pairs[:, 1]] * (1, -1) + (0, 1)
    image = PIL.Image.fromarray(texture_image(model, texture))
    image.thumbnail((_LARGEST_TEXTURE,) * 2)
    material = trimesh.visual.material.PBRMaterial(
        baseColorTexture=image, baseColorFactor=colours(model)[geom], metallicFactor=0
    )
    visual = trimesh.visual.TextureVisuals(uv, material)
    return trimesh.Trimesh(
        vertices[pairs[:, 0]], faces.reshape(-1, 3), visual=visual, process=False
    )


def _heightfield(model: mujoco.MjModel, index: int) -> trimesh.Trimesh:
    field = model.hfield(index)
    rows, columns = field.data.shape
    x, y = np.meshgrid(np.linspace(-1, 1, columns), np.linspace(-1, 1, rows))
    vertices = np.dstack([x, y, field.data]).reshape(-1, 3) * field.size[:3]
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1, 1)
    faces = corners + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])
    return trimesh.Trimesh(vertices, faces.reshape(-1, 3), process=False)


def _placing(model: mujoco.MjModel, geom: int) -> np.ndarray:
    matrix = trimesh.transformations.quaternion_matrix(model.geom_quat[geom])
    matrix[:3, 3] = model.geom_pos[geom]
    return matrix
