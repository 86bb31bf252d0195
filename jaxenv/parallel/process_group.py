"""The processes that share a run. The first one writes; all of them stop together."""

import builtins
import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from jaxenv._util.tree import Tree

Result = TypeVar("Result")

_BEST_KNOWN_ERRORS = (FileExistsError, FileNotFoundError, ValueError, TypeError, OSError)


class ProcessGroup:
    """Every process must make the same calls, in the same order."""

    def __init__(self, mesh: Mesh | None) -> None:
        members = set() if mesh is None else {device.process_index for device in mesh.devices.flat}
        self.is_alone = members <= {jax.process_index()}
        self.is_first = self.is_alone or jax.process_index() == 0
        if not self.is_alone and len(members) < jax.process_count():
            raise ValueError("The mesh must hold devices of every process, or of this one alone.")

    def on_first(self, work: Callable[[], Result]) -> Result:
        """Does `work` in the first process. The others get its result, as JSON, or its error."""
        if self.is_alone:
            return work()
        if not self.is_first:
            outcome = _broadcast(None)
            if "error" in outcome:
                raise getattr(builtins, outcome["error"])(f"In process 0: {outcome['message']}")
            return outcome["result"]
        try:
            result = work()
        except Exception as error:
            kind = next((x for x in _BEST_KNOWN_ERRORS if isinstance(error, x)), RuntimeError)
            _broadcast({"error": kind.__name__, "message": str(error) or type(error).__name__})
            raise
        _broadcast({"result": result})
        return result

    def any(self, flag: bool) -> bool:
        return flag if self.is_alone else bool(multihost_utils.process_allgather(flag).any())

    def check_same(self, config: dict[str, Any]) -> None:
        first = self.on_first(lambda: config)
        differences = [key for key in first if first[key] != config.get(key)]
        if self.any(bool(differences)):
            which = f" in {', '.join(differences)}" if differences else ""
            raise ValueError(f"The processes' settings differ{which}. Start them all alike.")

    def gathered(self, arrays: dict[str, jax.Array]) -> dict[str, np.ndarray]:
        """Whole arrays on the first process's host. One at a time, to spare the devices' memory."""
        whole = {}
        for name, array in arrays.items():
            if not self.is_alone and not array.is_fully_replicated:
                array = multihost_utils.process_allgather(array, tiled=True)
            if self.is_first:
                whole[name] = np.asarray(array)
        return whole


def local(tree: Tree) -> Tree:
    """What this process's first device holds: all of a replicated array, and part of another."""
    return jax.tree.map(lambda x: x.addressable_data(0) if len(x.devices()) > 1 else x, tree)


def _broadcast(value: Any) -> Any:
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    size = int(multihost_utils.broadcast_one_to_all(np.int32(len(text))))
    padded = np.resize(text, 1 << size.bit_length())  # few sizes, so few compiles
    return json.loads(bytes(multihost_utils.broadcast_one_to_all(padded)[:size].astype(np.uint8)))
