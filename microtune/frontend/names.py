"""Finding a model's inputs and outputs by any of the names that a user may know them by."""

from collections.abc import Sequence

from microtune.errors import InputError
from microtune.model.graph import Tensor


def position_of(name: str, tensors: Sequence[Tensor], side: str) -> int:
    """`side` is "input" or "output". The C header's names, such as input0, are tried last."""
    for names in (
        [tensor.signature_name for tensor in tensors],
        [tensor.name for tensor in tensors],
        [f"{side}{position}" for position in range(len(tensors))],
    ):
        if name in names:
            return names.index(name)
    raise InputError(
        f"The model has no {side} {name!r}.",
        f"Its {side}s are {', '.join(tensor.label for tensor in tensors)}.",
    )
