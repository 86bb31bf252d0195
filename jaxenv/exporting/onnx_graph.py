"""A deterministic policy as an ONNX model, from "obs" to "action"."""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jaxenv.algorithms.agents import GaussianPolicy, SquashedPolicy
from jaxenv.algorithms.networks import CONVOLUTIONS, LARGEST_INPUT, NormalizedNetwork

OPSET = 17
_IR_VERSION = 8  # as old as that opset allows, for robots' old runtimes


class _Graph:
    """A chain of operators, each on the result of the last."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.last = "obs"

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> None:
        names = [x if isinstance(x, str) else self._constant(x) for x in operands]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, [self.last, *names], [result], **attributes))
        self.last = result

    def dense(self, layer: Any, is_hidden: bool) -> None:
        self.apply("MatMul", layer["kernel"])
        self.apply("Add", layer["bias"])
        if is_hidden:  # SiLU
            before = self.last
            self.apply("Sigmoid")
            self.apply("Mul", before)

    def _constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name


def onnx_model(policy: GaussianPolicy | SquashedPolicy, action_size: int) -> onnx.ModelProto:
    """Both tensors are float32, with a batch axis of any size. Actions lie in [-1, 1]."""
    graph, head = _Graph(), head_of(policy)
    graph.apply("Sub", head.inputs.mean)
    graph.apply("Div", head.inputs.std)
    graph.apply("Clip", -LARGEST_INPUT, LARGEST_INPUT)
    layers = [head.params[f"Dense_{index}"] for index in range(len(head.params))]
    if head.inputs.mean.ndim == 3:
        height, width, _ = head.inputs.mean.shape
        for side, _ in CONVOLUTIONS:
            graph.apply("Pad", [0, 0, 0, 0, 0, -height % side, -width % side, 0])
            height, width = -(-height // side), -(-width // side)
            graph.apply("Reshape", [0, height, side, width, -1])
            graph.apply("Transpose", perm=[0, 1, 3, 2, 4])
            graph.apply("Reshape", [0, height, width, -1])
            graph.dense(layers.pop(0), is_hidden=True)
        graph.apply("Flatten")
    for layer in layers[:-1]:
        graph.dense(layer, is_hidden=True)
    # A squashed policy's further outputs are its spread.
    graph.dense({name: x[..., :action_size] for name, x in layers[-1].items()}, is_hidden=False)
    if isinstance(policy, SquashedPolicy):
        graph.apply("Tanh")
    graph.apply("Clip", -1.0, 1.0)
    graph.nodes[-1].output[0] = "action"

    obs, action = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", *shape])
        for name, shape in (("obs", head.inputs.mean.shape), ("action", (action_size,)))
    )
    return helper.make_model(
        helper.make_graph(graph.nodes, "policy", [obs], [action], graph.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jaxenv",
    )


def head_of(policy: GaussianPolicy | SquashedPolicy) -> NormalizedNetwork:
    return policy.head if isinstance(policy, SquashedPolicy) else policy.mean
