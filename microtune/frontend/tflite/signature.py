"""A file's signatures: its entry points, and their names for the inputs and outputs."""

import struct
from collections import defaultdict
from collections.abc import Sequence

import tflite

from microtune.errors import InputError
from microtune.frontend.tflite import schema
from microtune.model import limits

_DEFAULT = "serving_default"
# Where these fields are listed in their tables' vtables.
_SUBGRAPHS, _SIGNATURE_DEFS, _SUBGRAPH_INDEX = 8, 18, 12


class NoSuchSignatureError(InputError):
    def __init__(self, name: str, keys: Sequence[str] = ()) -> None:
        super().__init__(
            f"The model has no signature {name!r}.",
            _choices(keys) if keys else "It has no signatures at all, so leave out --signature.",
        )
        self.has_choices = len(keys) > 1


def _choices(keys: Sequence[str]) -> str:
    return f"Give --signature one of these: {', '.join(map(repr, keys))}."


def signature_keys(data: bytes) -> list[str]:
    model = tflite.Model.GetRootAs(data)
    count = min(model.SignatureDefsLength(), limits.MAX_OPERANDS)
    return [schema.text(model.SignatureDefs(number).SignatureKey()) for number in range(count)]


def with_only_signature(data: bytes, name: str | None) -> bytes:
    """The file with that signature as its only one, and that signature's subgraph first.

    Both runtimes run the first subgraph, so they then check the one that is compiled.
    """
    keys = signature_keys(data)
    if name is None and len(keys) > 1 and _DEFAULT not in keys:
        raise InputError(
            f"The model has {len(keys)} signatures, and none is {_DEFAULT!r}.", _choices(keys)
        )
    if name is not None and name not in keys:
        raise NoSuchSignatureError(name, keys)
    if not keys:
        return data
    number = keys.index(_DEFAULT if name is None else name) if len(keys) > 1 else 0
    model = tflite.Model.GetRootAs(data)
    signature = model.SignatureDefs(number)
    subgraph = signature.SubgraphIndex()
    if (len(keys), subgraph) == (1, 0):
        return data
    if subgraph >= model.SubgraphsLength():
        raise IndexError(subgraph)

    edited, root = bytearray(data), model._tab
    signatures = root.Vector(root.Offset(_SIGNATURE_DEFS))
    _swap_with_first(edited, signatures, number)
    struct.pack_into("<I", edited, signatures - 4, 1)  # The vector's length.
    if subgraph:
        _swap_with_first(edited, root.Vector(root.Offset(_SUBGRAPHS)), subgraph)
        field = signature._tab.Pos + signature._tab.Offset(_SUBGRAPH_INDEX)
        struct.pack_into("<I", edited, field, 0)
    return bytes(edited)


def _swap_with_first(data: bytearray, vector: int, number: int) -> None:
    """In a vector of tables, whose entries are offsets from their own positions."""
    distance = 4 * number
    (first,), (other,) = (struct.unpack_from("<I", data, vector + at) for at in (0, distance))
    struct.pack_into("<I", data, vector, other + distance)
    struct.pack_into("<I", data, vector + distance, first - distance)


def signature_names(model: tflite.Model, subgraph: int, side: str) -> dict[int, list[str]]:
    """By tensor index, the names of a subgraph's "Inputs" or "Outputs" in its first signature.

    A tensor that is returned twice has two names.
    """
    names = defaultdict[int, list[str]](list)
    for number in range(min(model.SignatureDefsLength(), limits.MAX_OPERANDS)):
        signature = model.SignatureDefs(number)
        if signature.SubgraphIndex() == subgraph:
            for position in range(min(getattr(signature, f"{side}Length")(), limits.MAX_OPERANDS)):
                entry = getattr(signature, side)(position)
                names[entry.TensorIndex()].append(schema.text(entry.Name()))
            break
    return names
