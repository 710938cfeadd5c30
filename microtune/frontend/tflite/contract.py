"""What an operator of a .tflite file must look like for microtune to compute it rightly.

The defaults are the strictest choice, so that whatever a contract forgets is refused.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from microtune.frontend.tflite import schema
from microtune.model.graph import Node, Tensor
from microtune.ops.operator import require

Shape = Sequence[int]


@dataclass(frozen=True)
class Operand:
    """What one input or output may be."""

    role: str
    dtypes: tuple[str, ...] = ()  # If none, it has the type of the operator's data.
    channel_axis: int | None = None  # Along which it may have a scale for each channel.
    has_any_scales: bool = False  # Its scales are not used, or another check sees to them.
    rank: int | None = None
    is_optional: bool = False
    is_repeated: bool = False  # It stands for one tensor or more.

    @property
    def optional(self) -> "Operand":
        return replace(self, is_optional=True)

    @property
    def repeated(self) -> "Operand":
        return replace(self, is_repeated=True)


@dataclass(frozen=True)
class Contract:
    inputs: Sequence[Operand]
    outputs: Sequence[Operand]
    shapes: Callable[[Node], Sequence[Shape]]  # Of the outputs, from the inputs and options.
    options: str = ""  # Those that are honoured. Any other must be harmless, or at its default.
    lacks: str = ""  # The types of data that `ops` takes, and neither runtime does.
    counts_axes: bool = False  # Even an axis of length 1 matters in its outputs' shapes.
    checks: Sequence[Callable[[Node], None]] = ()  # The rest of what the runtimes demand.
    cautions: Sequence[Callable[[Node], None]] = ()  # What TFLite Micro ignores, and should not.
    # If TFLite Micro runs the node and gets it wrong: how. It finishes a sentence about it.
    micro_flaw: Callable[[Node], str | None] = lambda node: None
    state: Callable[[Node], list[Tensor]] | None = None  # What it keeps, if the file lists none.
    note: str = ""  # For the user of any model that has it.
    # How far LiteRT's quantised result may be from ours. None means that it uses another algorithm.
    litert_steps: int | None = 1

    def check_operands(self, node: Node) -> None:
        """Their number, their types and how they are quantised."""
        pairs = [
            *_paired(self.inputs, node.operands, "input"),
            *_paired(self.outputs, node.outputs, "output"),
        ]
        data = next((tensor.dtype for operand, tensor in pairs if not operand.dtypes), None)
        require(data not in self.lacks.split(), f"neither TFLite runtime takes {data} there")
        for operand, tensor in pairs:
            is_allowed = tensor.dtype in (operand.dtypes or (data,))
            wanted = " or ".join(operand.dtypes) or f"{data}, as the rest are"
            require(is_allowed, f"its {operand.role} is {tensor.dtype}, and must be {wanted}")
            has_rank = operand.rank in (None, len(tensor.shape))
            require(has_rank, f"its {operand.role} must have {operand.rank} dimensions")
            _check_scales(operand, tensor)

    def check_options(self, node: Node) -> None:
        table = schema.options_table(node.kind)
        defaults = table.defaults if table else {}
        for name, value in node.options.items():
            is_known = name in HARMLESS_OPTIONS or name in self.options.split()
            is_default = name in defaults and value == defaults[name]
            require(is_known or is_default, f"its option {name} is {value}, which is not supported")


HARMLESS_OPTIONS = {
    "asymmetric_quantize_inputs": "Only hybrid kernels read it, and such layers run in float.",
    "pot_scale_int16": "It lets LiteRT round in another way. TFLite Micro's way is kept.",
    "in_data_type": "Both runtimes go by the tensor's own type.",
    "out_data_type": "Likewise.",
    "out_type": "Likewise.",
    "output_type": "Likewise, where they run the operator at all.",
}


def _paired(
    operands: Sequence[Operand], tensors: Sequence[Tensor | None], side: str
) -> Iterator[tuple[Operand, Tensor]]:
    listed = list(operands)
    if listed and listed[-1].is_repeated:
        listed += listed[-1:] * (len(tensors) - len(listed))
    require(len(tensors) <= len(listed), f"it has {len(tensors)} {side}s, and takes {len(listed)}")
    for position, operand in enumerate(listed):
        tensor = tensors[position] if position < len(tensors) else None
        require(tensor or operand.is_optional, f"it lacks its {operand.role}")
        if tensor:
            yield operand, tensor


def _check_scales(operand: Operand, tensor: Tensor) -> None:
    quantization = tensor.quantization
    if operand.has_any_scales or not quantization or len(quantization.scales) == 1:
        return
    require(operand.channel_axis is not None, f"its {operand.role} is quantised by channel")
    require(
        quantization.axis == operand.channel_axis,
        f"its {operand.role} is quantised along axis {quantization.axis}, not"
        f" {operand.channel_axis}",
    )
