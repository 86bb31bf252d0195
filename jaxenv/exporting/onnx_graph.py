"""An ONNX graph under construction, for a function of one env. Its tensors gain a batch axis."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

OPSET = 17
_IR_VERSION = 8  # as old as that opset allows, for robots' old runtimes
_BATCH = "batch_size"


class Tensor(NamedTuple):
    """A value that depends on the inputs. `shape` leaves out the batch axis."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype


def narrowed(dtype: Any) -> np.dtype:
    """One type for each kind of number, since runtimes support few."""
    kind = np.dtype(dtype).kind
    return np.dtype(bool if kind == "b" else np.int64 if kind in "iu" else np.float32)


class Graph:
    """Its methods take `Tensor`s and constant arrays alike."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[str, onnx.TensorProto] = {}

    def node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        """An operator's result, by name. An operand may be such a name."""
        names = [self._name(x) for x in operands]
        result = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def elementwise(
        self, operator: str, *operands: Any, dtype: Any = None, **options: Any
    ) -> Tensor:
        """With NumPy's broadcasting. The dtype is by default the last operand's."""
        shape = np.broadcast_shapes(*map(shape_of, operands))
        dtype = dtype or dtype_of(operands[-1])
        if not any(isinstance(x, Tensor) for x in operands):
            operands = (self.batched(operands[0]), *operands[1:])
        aligned = [
            self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
            if isinstance(x, Tensor)
            else x
            for x in operands
        ]
        return Tensor(self.node(operator, *aligned, **options), shape, narrowed(dtype))

    def cast(self, x: Any, dtype: Any) -> Any:
        if not isinstance(x, Tensor):
            return np.asarray(x).astype(narrowed(dtype))
        if x.dtype == (dtype := narrowed(dtype)):
            return x
        return self.elementwise("Cast", x, dtype=dtype, to=helper.np_dtype_to_tensor_dtype(dtype))

    def reshape(self, x: Any, shape: Sequence[int]) -> Any:
        if not isinstance(x, Tensor):
            return np.reshape(x, shape)
        if x.shape == tuple(shape):
            return x
        return Tensor(self.node("Reshape", x, [-1, *shape]), tuple(shape), x.dtype)

    def transpose(self, x: Any, axes: Sequence[int]) -> Any:
        if not isinstance(x, Tensor):
            return np.transpose(x, axes)
        if list(axes) == sorted(axes):
            return x
        name = self.node("Transpose", x, perm=[0, *(axis + 1 for axis in axes)])
        return Tensor(name, tuple(x.shape[axis] for axis in axes), x.dtype)

    def broadcast(self, x: Tensor, shape: tuple[int, ...]) -> Tensor:
        if x.shape == shape:
            return x
        x = self.reshape(x, (1,) * (len(shape) - len(x.shape)) + x.shape)
        return Tensor(self.node("Expand", x, [1, *shape]), shape, x.dtype)

    def concatenate(self, parts: Sequence[Any], axis: int = 0) -> Tensor:
        tensors = [self.batched(x) for x in parts if shape_of(x)[axis]]
        if len(tensors) == 1:
            return tensors[0]
        shape = list(tensors[0].shape)
        shape[axis] = sum(x.shape[axis] for x in tensors)
        return Tensor(self.node("Concat", *tensors, axis=axis + 1), tuple(shape), tensors[0].dtype)

    def take(self, flat: Any, indices: Any) -> Tensor:
        """`flat[indices]` of a vector."""
        shape, dtype = shape_of(indices), dtype_of(flat)
        if not isinstance(flat, Tensor):
            return Tensor(self.node("Gather", flat, indices), shape, dtype)
        if isinstance(indices, Tensor):
            rows = self.reshape(indices, [math.prod(shape)])
            taken = rows._replace(name=self.node("GatherElements", flat, rows, axis=1), dtype=dtype)
            return self.reshape(taken, shape)
        if np.array_equal(indices.ravel(), np.arange(flat.shape[0])):
            return self.reshape(flat, shape)
        return Tensor(self.node("Gather", flat, indices, axis=1), shape, dtype)

    def batched(self, x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x
        shape = self.node("Concat", _BATCH, np.array(np.shape(x), int), axis=0)
        return Tensor(self.node("Expand", x, shape), np.shape(x), dtype_of(x))

    def used(self, inputs: Mapping[str, Tensor], outputs: Sequence[Tensor]) -> list[str]:
        """The keys of the inputs that the outputs depend on."""
        names = self._needed({x.name for x in outputs})[1]
        return [key for key, x in inputs.items() if x.name in names]

    def model(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> onnx.ModelProto:
        """With only what the outputs need. Both mappings are by the names that the model gives."""
        ends = [helper.make_node("Identity", [x.name], [name]) for name, x in outputs.items()]
        starts = [helper.make_node("Identity", [name], [x.name]) for name, x in inputs.items()]
        nodes, names = self._needed({x.name for x in outputs.values()})
        if _BATCH in names:
            starts.append(helper.make_node("Shape", [next(iter(inputs))], [_BATCH], end=1))
        declared = [
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *x.shape])
                for name, x in tensors.items()
            ]
            for tensors in (inputs, outputs)
        ]
        constants = [x for name, x in self._constants.items() if name in names]
        return helper.make_model(
            helper.make_graph([*starts, *nodes, *ends], "policy", *declared, constants),
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=_IR_VERSION,
            producer_name="jaxenv",
        )

    def _needed(self, names: set[str]) -> tuple[list[onnx.NodeProto], set[str]]:
        nodes = []
        for node in reversed(self._nodes):
            if node.output[0] in names:
                nodes.append(node)
                names = names | set(node.input)
        return nodes[::-1], names

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Tensor | str):
            return operand if isinstance(operand, str) else operand.name
        name = f"constant_{len(self._constants)}"
        self._constants[name] = numpy_helper.from_array(self.cast(operand, dtype_of(operand)), name)
        return name


def shape_of(x: Any) -> tuple[int, ...]:
    return x.shape if isinstance(x, Tensor) else np.shape(x)


def dtype_of(x: Any) -> np.dtype:
    return x.dtype if isinstance(x, Tensor) else narrowed(np.asarray(x).dtype)
