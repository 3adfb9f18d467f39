"""Putting an ONNX graph together, one operator at a time."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from onnx import NodeProto, TensorProto, ValueInfoProto

MICROSOFT = "com.microsoft"  # the domain of ONNX Runtime's fused operators
_OPSET = 17  # the first with LayerNormalization
_IR_VERSION = 8  # the one that goes with that opset

Attribute = str | float | list[int]


class GraphBuilder:
    """A subclass's methods add nodes to the graph, and return the name of their result."""

    def __init__(self) -> None:
        import onnx

        self.onnx = onnx
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, operator: str, *inputs: str | np.ndarray, **attributes: Attribute) -> str:
        """One operator. An input is the name of a result, or an array to keep as a constant."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = f"node{len(self.nodes)}"
        make_node = self.onnx.helper.make_node
        self.nodes.append(make_node(operator, names, [output], **attributes))  # type: ignore[arg-type]
        return output

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def serialise(self, inputs: Sequence["ValueInfoProto"], outputs: Sequence[str]) -> bytes:
        """Return the finished graph, whose outputs are floats."""
        helper = self.onnx.helper
        floats = self.onnx.TensorProto.FLOAT
        declared = [helper.make_tensor_value_info(name, floats, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "backbone", inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(MICROSOFT, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return model.SerializeToString()
