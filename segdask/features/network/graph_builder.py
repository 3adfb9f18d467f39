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

    def halved(self, array: np.ndarray) -> str:
        """Floats that are kept at half precision. The runtime converts them as it loads them."""
        return self.node("Cast", array.astype(np.float16), to=self.onnx.TensorProto.FLOAT)

    def image_input(self) -> "ValueInfoProto":
        """Declare the input `image`: RGB planes of any size, standardised as for ImageNet."""
        floats = self.onnx.TensorProto.FLOAT
        return self.onnx.helper.make_tensor_value_info("image", floats, [1, 3, "y", "x"])

    def constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(self.onnx.numpy_helper.from_array(array, name))
        return name

    def serialise(
        self, inputs: Sequence["ValueInfoProto"], outputs: Sequence[str], **metadata: str
    ) -> bytes:
        """Return the finished graph, whose outputs are floats."""
        helper = self.onnx.helper
        floats = self.onnx.TensorProto.FLOAT
        declared = [helper.make_tensor_value_info(name, floats, None) for name in outputs]
        graph = helper.make_graph(self.nodes, "backbone", inputs, declared, self.constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(MICROSOFT, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        helper.set_model_props(model, metadata)
        return model.SerializeToString()
