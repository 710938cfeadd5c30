"""int8 depthwise convolutions, a channel at a time."""

from microtune.kernels.nests.planes import PlanarLayer, Plane
from microtune.kernels.schedule import Domains, Knobs
from microtune.kernels.thumb2.layer import QuantizedLayer
from microtune.kernels.thumb2.plane import WidenedPlane
from microtune.model.convolution import Convolution
from microtune.model.graph import Node


class PlanarDepthwise(QuantizedLayer, PlanarLayer):
    """Its own knob is `staged`: whether each channel's weights are copied to the stack."""

    name = "dsp_depthwise"
    release = 1

    @classmethod
    def applies(cls, node: Node) -> bool:
        conv = Convolution.matching(node, "int8")
        if not conv or not conv.is_depthwise or conv.output.dtype != "int8":
            return False
        return cls.reaches_input(conv)

    def own_domains(self) -> Domains:
        return {"staged": (True, False)}

    def filter(self, plane: Plane, knobs: Knobs) -> WidenedPlane:
        return WidenedPlane(plane, knobs["staged"], self.requantizer)
