"""What becomes of each field of a .tflite file's tables.

A field is read, or known to change nothing that a model computes, or refused. So is any field that
a later schema adds. `operators.py` does the same for each operator's options.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from microtune.errors import ModelError

READ, HARMLESS = "read", "harmless"


@dataclass(frozen=True)
class Refused:
    problem: str  # It finishes a sentence that starts with the table's owner.
    remedy: str


# Each table's fields, in the schema's order, which is also that of their slots in the file.
FIELDS: dict[str, dict[str, str | Refused]] = {
    "Model": {
        "version": READ,
        "operator_codes": READ,
        "subgraphs": READ,
        "description": HARMLESS,
        "buffers": READ,
        "metadata_buffer": HARMLESS,
        "metadata": READ,
        "signature_defs": READ,
        "external_buffer_groups": HARMLESS,  # A tensor that uses one is refused.
        "external_buffers": HARMLESS,
    },
    "SubGraph": {
        "tensors": READ,
        "inputs": READ,
        "outputs": READ,
        "operators": READ,
        "name": HARMLESS,
        "debug_metadata_index": HARMLESS,
    },
    "OperatorCode": {
        "deprecated_builtin_code": READ,
        "custom_code": READ,
        "version": HARMLESS,  # It sums up the types and options, which are checked themselves.
        "builtin_code": READ,
    },
    "Operator": {
        "opcode_index": READ,
        "inputs": READ,
        "outputs": READ,
        "builtin_options_type": READ,
        "builtin_options": READ,
        "custom_options": READ,
        "custom_options_format": HARMLESS,  # There is only one.
        "mutating_variable_inputs": HARMLESS,  # Neither runtime reads it.
        "intermediates": HARMLESS,  # TFLite Micro's LSTM has fixed scales in their place.
        "large_custom_options_offset": READ,
        "large_custom_options_size": READ,
        "builtin_options_2_type": HARMLESS,  # No supported operator has options of this union.
        "builtin_options_2": HARMLESS,
        "debug_metadata_index": HARMLESS,
    },
    "Tensor": {
        "shape": READ,
        "type": READ,
        "buffer": READ,
        "name": READ,
        "quantization": READ,
        "is_variable": READ,
        "sparsity": READ,
        "shape_signature": HARMLESS,  # Every shape is worked out from those of the inputs.
        "has_rank": HARMLESS,
        "variant_tensors": HARMLESS,  # Its type is refused.
        "external_buffer": Refused(
            "has external weights, which are kept in another file",
            "Convert the model again with its weights inside the .tflite file.",
        ),
    },
    "QuantizationParameters": {
        "min": HARMLESS,  # The scale and the zero point were made from these two.
        "max": HARMLESS,
        "scale": READ,
        "zero_point": READ,
        "details_type": HARMLESS,  # It only says what `details` is.
        "details": Refused(
            "has blockwise, multi-axis or custom quantisation",
            "Quantise the model again by tensor or by channel.",
        ),
        "quantized_dimension": READ,
    },
    "SparsityParameters": {"traversal_order": READ, "block_map": READ, "dim_metadata": READ},
    "DimensionMetadata": {
        "format": READ,
        "dense_size": READ,
        "array_segments_type": READ,
        "array_segments": READ,
        "array_indices_type": READ,
        "array_indices": READ,
    },
    "Buffer": {"data": READ, "offset": READ, "size": READ},
}


def check_fields(table: Any, owner: str) -> None:
    """`table` is one of the generated classes, and `owner` names it at the start of a sentence."""
    kind = type(table).__name__
    verdicts = list(FIELDS[kind].values())
    for slot in filled_slots(table):
        if slot >= len(verdicts):
            raise ModelError(
                f"{owner} has a field that is newer than this version of microtune: number {slot}"
                f" of the table {kind}.",
                "Update microtune, or convert the model with an earlier converter.",
            )
        if isinstance(verdict := verdicts[slot], Refused):
            raise ModelError(f"{owner} {verdict.problem}.", verdict.remedy)


def filled_slots(table: Any) -> list[int]:
    """The numbers of the fields that a table holds. A field at its default is not stored."""
    data, position = table._tab.Bytes, table._tab.Pos
    start = position - int.from_bytes(data[position : position + 4], "little", signed=True)
    length = int.from_bytes(data[start : start + 2], "little")
    return np.frombuffer(data, "<u2", length // 2, start)[2:].nonzero()[0].tolist()
