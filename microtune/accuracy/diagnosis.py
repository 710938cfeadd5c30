"""Which layer loses a model's signal, why, and what its user has yet to try."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from microtune.accuracy.fidelity import SOUND_DB, Verdict
from microtune.accuracy.signal import MOST_SAMPLES, Signal
from microtune.model.graph import Graph, Tensor
from microtune.ops.registry import OPERATORS
from microtune.samples.reader import Samples
from microtune.samples.values import dequantized
from microtune.verify.reference import Reference

_WEAK_DB = 12.0  # The error is then a quarter of the signal, and answers start to change.
_ALIKE_DB = 3.0
_MOST_CLIPPED = 0.01
_LEAST_FILLED = 1 / 16  # Of a range.
_FEW_LEVELS = 16
_SHOWN_CHANNELS = 8
_FIXED_RANGES = ("LOGISTIC", "TANH", "SOFTMAX", "LOG_SOFTMAX", "L2_NORMALIZATION")
_KEEP_CHANNELS_APART = ("ADD", "SUB", "MUL", "DIV", "CONCATENATION")
_WIDER = {"int8": "int16", "int16": "float"}


def label_of(graph: Graph, signal: Signal) -> str:
    tensor, node = signal.pair.tensor, signal.pair.node
    if node:
        return f"{node.indices[0]} {graph.kinds[node.indices[0]]}"
    role = "input" if tensor in graph.inputs else "state"
    return f"{role} {tensor.signature_name or tensor.name}"


class Diagnosis:
    """`signals` compare `graph` with `other`, which is taken to be right."""

    def __init__(
        self,
        graph: Graph,
        other: Graph,
        samples: Samples,
        signals: Sequence[Signal],
        keeps_state: bool,
    ) -> None:
        self._graph, self._other, self._samples = graph, other, samples
        self._keeps_state, self._producers = keeps_state, graph.producers()
        self._signals = {signal.pair.tensor: signal for signal in signals}

    def lost_layer(self, output: Tensor) -> Signal | None:
        """The layer after which the signal does not recover, found by walking back from the output.

        A layer whose noise the next one averages away is not to blame, and nor is a noisy branch
        that the output does not depend on.
        """
        last = min(self._nearest([output]), key=lambda each: each.snr_db, default=None)
        if not last or (min(last.snr_db, last.even_snr_db) >= SOUND_DB and not last.lost_channels):
            return None  # The answers that changed were close.
        weak_db, lost = max(_WEAK_DB, min(last.snr_db, SOUND_DB) + _ALIKE_DB), last
        while earlier := [each for each in self._before(lost) if self._led_to(lost, each, weak_db)]:
            lost = min(earlier, key=lambda each: each.snr_db)
        is_fed_back = any(self._is_state(e) and e.snr_db < weak_db for e in self._before(lost))
        return self._cause_in_loop(lost) if is_fed_back else lost

    def _is_state(self, signal: Signal) -> bool:
        return not signal.pair.node and signal.pair.tensor not in self._graph.inputs

    def _cause_in_loop(self, first: Signal) -> Signal:
        """State takes an error to every layer. It starts where most is clipped, or is stored."""
        most_clipped = max(self._signals.values(), key=lambda each: each.clipped or 0)
        stored = [node.inputs[0] for node in self._graph.nodes if node.kind == "ASSIGN_VARIABLE"]
        weakest = min(self._nearest(stored), key=lambda each: each.snr_db, default=first)
        return most_clipped if _is_clipped(most_clipped) else weakest

    def _led_to(self, lost: Signal, earlier: Signal, weak_db: float) -> bool:
        if self._is_state(earlier):
            return False
        if earlier.snr_db < weak_db:
            return True
        # Large channels hide the loss of small ones, until a layer makes them alike in size.
        kind = lost.pair.node and lost.pair.node.kind
        may_reveal = not earlier.pair.node or kind in _KEEP_CHANNELS_APART
        is_as_weak = earlier.even_snr_db < lost.even_snr_db + _ALIKE_DB
        return may_reveal and is_as_weak and bool(earlier.lost_channels)

    def _before(self, signal: Signal) -> list[Signal]:
        node = signal.pair.node and self._producers[signal.pair.tensor]
        return self._nearest(node.inputs) if node else []

    def _nearest(self, tensors: Sequence[Tensor]) -> list[Signal]:
        """The last tensors of real values that were compared, on each path that leads to these."""
        found, waiting, seen = [], list(tensors), set(tensors)
        while waiting:
            tensor = waiting.pop()
            if tensor in self._signals and tensor.holds_reals:
                found.append(self._signals[tensor])
            elif not tensor.is_state and (node := self._producers.get(tensor)):
                waiting += [each for each in node.inputs if each not in seen]
                seen.update(node.inputs)
        return found

    def notes(self, verdict: Verdict, lost: Signal | None) -> Iterator[str]:
        if verdict.is_sound:
            return
        state = "lost" if verdict.is_lost else "weak"
        part = (
            "The output" if verdict.channel is None else f"The output's channel {verdict.channel}"
        )
        yield f"{part} is {state}: it has {verdict.snr_db:.0f} dB against its own variation."
        if lost:
            verb = "is lost" if verdict.is_lost or lost.snr_db < _WEAK_DB else "weakens"
            yield f"The signal {verb} at {label_of(self._graph, lost)}. {self._cause(lost)}"

    def _cause(self, lost: Signal) -> str:
        again = "Quantise again, with --state," if self._keeps_state else "Quantise again,"
        if _is_clipped(lost):
            return (
                f"Its range cuts off {lost.clipped:.0%} of its values. {again} on samples that"
                " cover the same range as these."
            )
        if self._is_range_too_wide(lost):
            return (
                f"These samples span only {lost.levels} of its stored values, so its range is far"
                f" too wide for them. {again} on samples that are scaled as these are."
            )
        suspects = [lost, *self._before(lost)]
        while suspects and not any(each.pair.tensor.dtype in _WIDER for each in suspects):
            suspects = list(dict.fromkeys(b for each in suspects for b in self._before(each)))
        if not suspects:
            return "The two models compute different things there."
        dtype = next(t for t in _WIDER if any(each.pair.tensor.dtype == t for each in suspects))
        narrow = [each for each in suspects if each.pair.tensor.dtype == dtype]
        indices = sorted({index for each in narrow for index in self._indices_in_other(each)})
        cause = f"{dtype} is too coarse there{_for_channels(lost)}."
        if not indices or any(each.pair.counterpart.quantization for each in narrow):
            return f"Its range fits these samples, and {cause}"
        options = " ".join(f"--keep {index}={_WIDER[dtype]}" for index in indices)
        return f"Its range fits these samples, and {cause} Try `microtune quantize {options}`."

    def _indices_in_other(self, signal: Signal) -> Iterator[int]:
        """Those of a layer, or of the first that compute with an input."""
        if signal.pair.other_node:
            yield signal.pair.other_node.indices[0]
            return
        copies = {signal.pair.counterpart}
        for node in self._other.nodes:
            if copies.isdisjoint(node.inputs):
                continue
            if OPERATORS[node.kind].is_view or node.kind == "TRANSPOSE":
                copies.add(node.output)
            else:
                yield from node.indices[:1]

    def _is_range_too_wide(self, signal: Signal) -> bool:
        """Whether measuring it on these very samples would make it far narrower.

        It would not if one sample fills it, or a tensor that has to share it. It always holds 0.
        """
        tensor, node = signal.pair.tensor, signal.pair.node
        if not signal.levels or signal.pair.is_rescaled or (node and node.kind in _FIXED_RANGES):
            return False
        sharing = [
            each.pair.counterpart
            for each in self._signals.values()
            if each.pair.tensor.quantization == tensor.quantization
        ]
        enough, low, high = _LEAST_FILLED * _whole_range(tensor), 0.0, 0.0
        with Reference(self._other, sharing) as reference:
            for number, sample in enumerate(self._samples.for_inputs(self._other.inputs)):
                (run,) = reference.values([sample], from_start=not (number and self._keeps_state))
                for each in sharing:
                    real = dequantized(run[each], each)
                    low, high = min(low, float(real.min())), max(high, float(real.max()))
                if high - low >= enough:
                    return False
        return True


def _whole_range(tensor: Tensor) -> float:
    return float(tensor.scale * 2 ** (8 * tensor.item_bytes))


def _is_clipped(signal: Signal) -> bool:
    return (signal.clipped or 0) > _MOST_CLIPPED


def _for_channels(signal: Signal) -> str:
    """Named only if the tensor as a whole looks sound."""
    channels = signal.lost_channels
    if not channels or signal.snr_db < _WEAK_DB:
        return ""
    shown = ", ".join(map(str, channels[:_SHOWN_CHANNELS]))
    rest = len(channels) - _SHOWN_CHANNELS
    return f" for channel{'s' * (len(channels) > 1)} {shown}" + f" and {rest} more" * (rest > 0)


def narrow_inputs(graph: Graph, samples: Samples) -> Iterator[str]:
    """Finds badly calibrated inputs, which needs no second model to compare with."""
    some = list(itertools.islice(samples.for_inputs(graph.inputs), MOST_SAMPLES))
    for tensor, values in zip(graph.inputs, zip(*some, strict=True), strict=True):
        if not tensor.quantization:
            continue
        low, high = int(np.min(values)), int(np.max(values))
        if high - low + 1 < _FEW_LEVELS:
            is_near_zero = max(abs(end - tensor.zero_point) for end in (low, high)) < _FEW_LEVELS
            cause = (
                "the model may have been calibrated on differently scaled ones"
                if is_near_zero
                else "they vary little beside their mean"
            )
            yield (
                f"These samples span only {high - low + 1} stored values of input {tensor.label},"
                f" as {cause}. --against the float model shows each layer's loss."
            )
