"""A .tflite file as one graph, with each operator held to its contract.

Operators are taken in running order, because a shape may depend on a constant that earlier ones
compute. One that cannot be compiled stays in the graph, with its `problem`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache

from microtune.frontend.folding import Folder
from microtune.frontend.pivots import with_pivoted_means
from microtune.frontend.tflite import control_flow, cutting, flaws, variables
from microtune.frontend.tflite.complex_numbers import ComplexNumbers
from microtune.frontend.tflite.contract import Contract, Shape
from microtune.frontend.tflite.hybrid import HYBRID_NOTE, FloatWeights
from microtune.frontend.tflite.operators import CONTRACTS
from microtune.frontend.tflite.reader import damaged, read_subgraph, reporting_damage
from microtune.frontend.tflite.schema import OPAQUE
from microtune.frontend.tflite.signature import signature_keys, with_only_signature
from microtune.frontend.tflite.tensor_lists import with_slice_updates
from microtune.model import limits
from microtune.model.graph import Graph, Node, Provenance, Tensor
from microtune.ops.operator import UnsupportedError, problems_named, require
from microtune.ops.registry import OPERATORS

_DEEPEST_NESTING = 8
_MOST_VISITS = 5 * limits.MAX_OPERATORS  # A loop's operators are visited once for each turn.


def from_tflite(data: bytes, signature: str | None = None, ends: Sequence[str] = ()) -> Graph:
    with reporting_damage():
        chosen = with_only_signature(data, signature)
        keys, kept = signature_keys(data), signature_keys(chosen)
    importer = Importer(cutting.cut_at(chosen, ends) if ends else chosen)
    if signature is None and len(keys) > 1:
        others = ", ".join(repr(key) for key in keys if key not in kept)
        importer.note(f"The signature {kept[0]!r} is compiled. --signature can choose {others}.")
    return with_pivoted_means(importer.graph())


class Importer:
    def __init__(self, data: bytes) -> None:
        self._data, self.subgraph = data, cache(self._read)
        self._folder, self._variables, self._weights = (
            Folder(),
            variables.Variables(),
            FloatWeights(),
        )
        self._complex = ComplexNumbers()
        self._nodes: list[Node] = []
        self._notes: dict[str, None] = {}
        self._micro_flaw: str | None = None
        self._states: dict[Tensor, list[Tensor]] = {}  # By the first output that the file gives.
        self._initialisers: set[int] = set()
        self._is_initialising = False
        self._depth = self._visits = 0

    def graph(self) -> Graph:
        main = self.subgraph(0)
        tensors = self._add_all(main, main.inputs, None)
        indices = {tensors.get(t, t): index for t, index in main.provenance.tensor_indices.items()}
        if self._weights.were_needed:
            self.note(HYBRID_NOTE)
        return replace(
            main,
            outputs=tuple(tensors.get(output, output) for output in main.outputs),
            nodes=tuple(self._nodes),
            kinds=tuple(node.kind for node in main.nodes),
            notes=(*main.notes, *self._notes),
            provenance=Provenance(indices, self._micro_flaw, self._weights.were_needed),
        )

    def note(self, text: str) -> None:
        self._notes[text] = None

    def emit(self, *nodes: Node) -> None:
        self._nodes += nodes

    @contextmanager
    def apart(self) -> Iterator[list[Node]]:
        """Within this, nodes go to a list of their own."""
        outer, self._nodes = self._nodes, []
        try:
            yield self._nodes
        finally:
            self._nodes = outer

    def inline(self, graph: Graph, given: Sequence[Tensor], caller: Node) -> list[Tensor]:
        """Add a subgraph's operators for these inputs, and return its outputs."""
        require(len(given) == len(graph.inputs), "its operands are not those of its subgraph")
        limits.check_limit("The nesting of subgraphs", self._depth + 1, _DEEPEST_NESTING)
        self._depth += 1
        try:
            inputs = [self.passed(*pair, caller) for pair in zip(given, graph.inputs, strict=True)]
            tensors = self._add_all(graph, inputs, caller)
        finally:
            self._depth -= 1
        return [tensors.get(output, output) for output in graph.outputs]

    def passed(
        self, value: Tensor, declared: Tensor, caller: Node, renames: bool = False
    ) -> Tensor:
        """A value that enters or leaves a subgraph. Its bytes take on the scale and shape there."""
        require(value.dtype == declared.dtype, "a value changes its type on the way to or from it")
        shape = declared.shape if declared.size == value.size else value.shape
        if shape != declared.shape:
            self._micro_flaw = self._micro_flaw or flaws.STALE_SHAPES
        is_alike = (shape, declared.quantization) == (value.shape, value.quantization)
        if value.dtype == OPAQUE or (is_alike and not renames):
            return value
        view = replace(declared, shape=shape, data=None, is_state=False)
        node = self._folder.folded(Node("RESHAPE", (value,), (view,), {}, caller.indices))
        self.emit(node)
        return node.output

    def _read(self, number: int) -> Graph:
        graph = read_subgraph(self._data, number)
        self._micro_flaw = self._micro_flaw or graph.provenance.micro_flaw
        updated = with_slice_updates(graph) if number else graph
        if updated is not graph:
            self._micro_flaw = self._micro_flaw or flaws.STALE_SHAPES
        return updated

    def _add_all(
        self, graph: Graph, inputs: Sequence[Tensor], caller: Node | None
    ) -> dict[Tensor, Tensor]:
        """Returns what stands for each tensor that the subgraph takes or writes."""
        tensors = dict(zip(graph.inputs, inputs, strict=True))
        self._visits += len(graph.nodes) + 1
        limits.check_limit("The number of operators, over all turns,", self._visits, _MOST_VISITS)
        for written in graph.nodes:
            for output in written.outputs:
                if output.is_constant or (output in tensors and not output.is_state):
                    raise damaged(f"tensor {output.name!r} is written twice, or is a constant")
            node = replace(
                written, operands=tuple(t and tensors.get(t, t) for t in written.operands)
            )
            if caller:  # Each call of a subgraph has tensors of its own.
                outputs = tuple(t if t.is_state else replace(t) for t in written.outputs)
                node = replace(node, outputs=outputs, indices=caller.indices)
            tensors.update(zip(written.outputs, self._add(node, written), strict=False))
        return tensors

    def _add(self, node: Node, written: Node) -> Sequence[Tensor]:
        if node.kind == "CALL_ONCE":
            self._initialise(node)
            return ()
        if node.kind in variables.OPERAND_COUNTS:
            if not (resolved := self._variables.resolve(node, self._is_initialising)):
                return node.outputs
            node = replace(resolved, problem=None)
        try:
            with problems_named():
                if add := control_flow.IMPORTERS.get(node.kind):
                    return add(self, node)
                if self._complex.takes(node):
                    nodes, output = self._complex.restated(node)
                    self.emit(*nodes)
                    return (output,)
                node = self._conforming(node, written)
        except UnsupportedError as problem:
            inside = f"{node.kind}, inside it: " * bool(self._depth)
            node = replace(node, problem=f"{inside}{problem}")
        self.emit(node)
        return node.outputs

    def _initialise(self, caller: Node) -> None:
        number = caller.options["init_subgraph_index"]
        if number not in self._initialisers:
            self._initialisers.add(number)
            if (
                (initialiser := self.subgraph(number)).inputs
                or number == 0
                or self._is_initialising
            ):
                raise damaged("CALL_ONCE names a subgraph that cannot initialise it")
            self._is_initialising = True
            with self.apart() as nodes:
                self._add_all(initialiser, (), caller)
            self._is_initialising = False
            if computed := next((node for node in nodes if not node.is_folded), None):
                raise variables.computed_initial_value(computed)

    def _conforming(self, node: Node, written: Node) -> Node:
        """The node with its outputs' true shapes, and their values if those are known."""
        require(node.kind in CONTRACTS, "not supported")
        require(not node.problem, node.problem or "")
        contract, operator, node = (
            CONTRACTS[node.kind],
            OPERATORS[node.kind],
            self._weights.given(node),
        )
        contract.check_options(node)
        contract.check_operands(node)
        pairs = zip(node.outputs, contract.shapes(node), strict=True)
        node = replace(node, outputs=tuple(self._shaped(*pair, contract) for pair in pairs))
        for check in contract.checks:
            check(node)
        domain = [node.inputs[position] for position in operator.domain_operands]
        if all(tensor.is_constant for tensor in domain):
            is_defined = operator.is_defined(node, *(tensor.data for tensor in domain))
            require(is_defined, "a constant operand is out of range")
        self._note_oddities(node, contract)
        self._micro_flaw = self._micro_flaw or contract.micro_flaw(node)
        if contract.state:
            states = self._states.setdefault(written.output, contract.state(node))
            return replace(
                node, operands=(*node.operands, *states), outputs=(*node.outputs, *states)
            )
        return self._folder.folded(node)

    def _shaped(self, tensor: Tensor, shape: Shape, contract: Contract) -> Tensor:
        shape = tuple(map(int, shape))
        is_alike = [n for n in shape if n != 1] == [n for n in tensor.shape if n != 1]
        if shape == tensor.shape or (is_alike and tensor.shape and not contract.counts_axes):
            return tensor
        if is_alike and not tensor.shape:  # A converter stores no shape if it could not infer one.
            return replace(tensor, shape=shape)
        require(min(shape, default=0) >= 0, "its output has a negative size")
        require(not tensor.is_state, "it changes the shape of a variable")
        limits.check_shape(tensor.name, shape)
        self._micro_flaw = self._micro_flaw or flaws.STALE_SHAPES
        return replace(tensor, shape=shape)

    def _note_oddities(self, node: Node, contract: Contract) -> None:
        if contract.note:
            self.note(contract.note)
        for check in contract.cautions:
            try:
                check(node)
            except UnsupportedError as oddity:
                self.note(
                    f"Operator {node.label}: {oddity}. That is ignored, as TFLite Micro ignores it,"
                    " so the result may not be what the model's author meant."
                )
