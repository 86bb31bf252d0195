"""The interface that every engine implements, and the device that it runs on."""

import abc
import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar, NamedTuple

import jax

from jaxenv._util.checks import check_name
from jaxenv.physics.poses import Placement, Poses
from jaxenv.physics.scene import Scene
from jaxenv.physics.state import Physics

ENGINES = ("mujoco", "simd", "mjx")
ALL_ENGINES = (*ENGINES, "warp")  # with those that need an extra
PLATFORMS = ("cpu", "gpu", "tpu")

ModelParams = Mapping[str, jax.Array]


class Inputs(NamedTuple):
    """What a step is given beside the state, under the names in `MjData`. None is zero."""

    ctrl: jax.Array  # (nu,)
    xfrc_applied: jax.Array | None = None  # (nbody, 6)
    time: jax.Array | None = None  # () since the episode began, which only plugins read


class Engine(abc.ABC):
    """Pure functions of one simulation, to be batched with `jax.vmap`.

    `params` replaces fields of the scene's model. Where `where` is false the engine may skip
    its work, and the result is not to be used.
    """

    name: ClassVar[str]

    def __init__(self, scene: Scene, substeps: int) -> None:
        self.scene = scene
        self.substeps = substeps

    @abc.abstractmethod
    def read(self, physics: Physics, params: ModelParams, where: jax.Array) -> Physics:
        """Recomputes the position and velocity readings, and zeroes the force readings."""

    @abc.abstractmethod
    def step(
        self, physics: Physics, inputs: Inputs, params: ModelParams, where: jax.Array
    ) -> Physics:
        """Holds `inputs` for `substeps` steps. A blow-up comes back as NaN or as it is."""

    def shortages(
        self, physics: Physics, inputs: Inputs, params: ModelParams
    ) -> dict[str, jax.Array]:
        """Flags what a step lacks room for, in words, where the engine cannot warn of it."""
        return {}

    @abc.abstractmethod
    def locate(self, placement: Placement) -> Poses:
        """Where the bodies, geoms and cameras are."""

    @property
    @abc.abstractmethod
    def working_bytes(self) -> tuple[int, int]:
        """The least that a step takes for each env, on the device and on the host."""

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Engine):
            return NotImplemented
        return (self.name, self.scene, self.substeps) == (other.name, other.scene, other.substeps)

    def __hash__(self) -> int:
        return hash((self.name, self.scene, self.substeps))

    def __repr__(self) -> str:
        return repr(self.name)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """GPUs and TPUs multiply float32 matrices at reduced precision unless told otherwise."""
    with jax.default_matmul_precision("highest"):
        yield


def default_platform() -> str:
    """The platform that new arrays go to: "cpu", "gpu" or "tpu"."""
    device = jax.default_device.value
    return jax.default_backend() if device is None else str(getattr(device, "platform", device))


def on_device(platform: str | None) -> contextlib.AbstractContextManager[Any]:
    """A context in which new arrays go to that platform; with None, to JAX's choice."""
    if platform is None or platform == default_platform():
        return contextlib.nullcontext()
    check_name("device", platform, PLATFORMS)
    try:
        return jax.default_device(jax.local_devices(backend=platform)[0])
    except RuntimeError as error:
        raise ValueError(
            f"JAX finds no {platform} here. Choose the device cpu, or install JAX's build for it."
        ) from error


def on_host() -> contextlib.AbstractContextManager[Any]:
    """A context in which JAX computes on the CPU, unless `JAX_PLATFORMS` has left that out."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:
        return contextlib.nullcontext()
