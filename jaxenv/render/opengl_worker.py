"""MuJoCo's renderer as a program of its own; `opengl.py` starts it and says why.

It reads a line of settings as JSON, and then a line for each picture. It answers the first with
one byte, and each other with the picture's bytes. It imports neither JAX nor jaxenv.
"""

import json
import os
import sys
from typing import Any

import mujoco
import numpy as np


def main() -> None:
    # Drivers print as they please, so the pictures get the real stdout to themselves.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    options = json.loads(sys.stdin.readline())
    model = mujoco.MjModel.from_binary_path(options["model"])
    model.vis.global_.offwidth, model.vis.global_.offheight = options["width"], options["height"]
    model.vis.quality.offsamples = 4 if options["antialias"] and options["mode"] == "rgb" else 0
    data = mujoco.MjData(model)
    with mujoco.Renderer(model, options["height"], options["width"]) as renderer:
        if options["mode"] != "rgb":
            getattr(renderer, f"enable_{options['mode']}_rendering")()
        answers.write(b"1")
        answers.flush()
        for line in sys.stdin:
            answers.write(_draw(renderer, data, options, **json.loads(line)).tobytes())
            answers.flush()


def _draw(
    renderer: mujoco.Renderer,
    data: mujoco.MjData,
    options: Any,
    state: Any,
    camera: Any,
    markers: Any,
) -> np.ndarray:
    model, scene = renderer.model, renderer.scene
    for name, values in state.items():
        getattr(data, name).flat = np.ravel(values)
    mujoco.mj_fwdKinematics(model, data)
    shown = mujoco.MjvOption()
    shown.sitegroup[:] = 0
    renderer.update_scene(
        data, camera if isinstance(camera, int) else _free(model, **camera), shown
    )
    scene.flags[mujoco.mjtRndFlag.mjRND_SHADOW] = options["shadows"]
    for kind, marker_id, size, pos, mat, rgba, mesh in markers:
        geom = scene.geoms[scene.ngeom]
        mujoco.mjv_initGeom(
            geom,
            kind,
            np.array(size),
            np.array(pos),
            np.ravel(mat),
            np.array(rgba, np.float32),
        )
        geom.dataid, geom.transparent = max(2 * mesh, -1), rgba[3] < 1
        geom.objtype, geom.objid, geom.segid = mujoco.mjtObj.mjOBJ_GEOM, marker_id, scene.ngeom
        scene.ngeom += 1

    image = renderer.render()
    if options["mode"] == "depth":
        far_plane = 0.99 * model.vis.map.zfar * model.stat.extent
        return np.where(image < far_plane, image, np.inf).astype(np.float32)
    if options["mode"] == "segmentation":
        is_geom = image[..., 1] == mujoco.mjtObj.mjOBJ_GEOM.value
        return np.where(is_geom, image[..., 0], -1).astype(np.int32)
    return image


def _free(model: mujoco.MjModel, eye: Any, forward: Any, fovy: float) -> mujoco.MjvCamera:
    model.vis.global_.fovy = fovy
    camera = mujoco.MjvCamera()
    camera.lookat, camera.distance = np.add(eye, forward), 1.0
    camera.azimuth = np.degrees(np.arctan2(forward[1], forward[0]))
    camera.elevation = np.degrees(np.arctan2(forward[2], np.hypot(*forward[:2])))
    return camera


if __name__ == "__main__":
    main()
