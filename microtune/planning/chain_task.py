"""A chain as a task. It is measured whole, since its stages share the caches as they take turns.

Its knobs are those of its stages: "2" is the family of stage 2, and "2.width" is one of its knobs.
"""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from microtune.kernels.schedule import Config, Estimate
from microtune.model.graph import Node
from microtune.planning.identity import workload_of
from microtune.planning.problem import Build, ChainSlots, Problem, Slot
from microtune.planning.task import Task
from microtune.program.call import Call
from microtune.program.chain import layers_of

_FAMILY = "chain"


class ChainTask(Task):
    """Each candidate is the first guess with one stage changed. A build combines their gains."""

    def __init__(self, chain: ChainSlots, problem: Problem, guesses: Sequence[Config]) -> None:
        workload = workload_of(chain.node)
        workload["options"] = {
            "layers": " ".join(slot.task.id for slot in chain.slots),
            "pace": list(chain.pace),
            "parks": chain.chain.parks,
        }
        super().__init__(chain.node, problem.room.target, workload)
        self.chains, self._problem, self._stage_guesses = [chain], problem, list(guesses)
        self.guesses = [chain_config(guesses)]

    @property
    def name(self) -> str:
        return f"{super().name}, {len(self._stage_guesses)} layers"

    @property
    def _slots(self) -> list[Slot]:
        return self.chains[0].slots

    def stage_spaces(self) -> list[tuple[dict[Config, Config], float]]:
        """For each stage, the candidate that tries each of its kernels, and its expected cycles."""
        return [
            (trials, slot.calls * slot.task.estimate(guess).cycles)
            for trials, slot, guess in zip(
                self._trials, self._slots, self._stage_guesses, strict=True
            )
        ]

    @cached_property
    def _trials(self) -> list[dict[Config, Config]]:
        stages, guesses = [], self._stage_guesses
        for number, slot in enumerate(self._slots):
            fits = self._problem.admits([slot])
            others = (c for c in slot.task.whole_space if fits(slot.task.estimate(c)))
            stages.append(
                {
                    config: chain_config([*guesses[:number], config, *guesses[number + 1 :]])
                    for config in (guesses[number], *others)
                }
            )
        return stages

    @cached_property
    def candidates(self) -> list[Config]:
        """The stages take turns, each from its best estimate."""
        turns = itertools.zip_longest(*(trials.values() for trials in self._trials))
        return list(dict.fromkeys(config for turn in turns for config in turn if config))

    def estimate(self, config: Config) -> Estimate:
        pairs = zip(self._slots, stage_configs(config), strict=True)
        estimates = [(slot, slot.task.estimate(each)) for slot, each in pairs]
        return Estimate(
            sum(slot.calls * estimate.cycles for slot, estimate in estimates),
            max(slot.bytes_with(estimate) for slot, estimate in estimates)
            - self.chains[0].outer_bytes,
            sum(estimate.flash_bytes for _, estimate in estimates),
        )

    def config_for(self, recorded: Config) -> Config | None:
        stages = stage_configs(recorded)
        if recorded.schedule != _FAMILY or len(stages) != len(self._slots):
            return None
        pairs = zip(self._slots, stages, strict=True)
        configs = list(filter(None, (slot.task.config_for(stage) for slot, stage in pairs)))
        return chain_config(configs) if len(configs) == len(stages) else None

    def chain_of(self, node: Node) -> ChainSlots:
        return next(chain for chain in self.chains if chain.node is node)

    def call(self, config: Config, node: Node) -> Call:
        return self.chain_of(node).call(stage_configs(config), self._problem.arena_bytes)


def config_in(build: Build, node: Node) -> Config:
    """What a build has for a layer or a chain."""
    configs = [build.configs[layer] for layer in layers_of(node)]
    return chain_config(configs) if node.kind == "CHAIN" else configs[0]


def chain_config(stages: Sequence[Config]) -> Config:
    knobs: dict[str, Any] = {}
    for number, stage in enumerate(stages):
        knobs[str(number)] = stage.schedule
        knobs |= {f"{number}.{name}": value for name, value in stage.knobs.items()}
    return Config(_FAMILY, knobs)


def stage_configs(config: Config) -> list[Config]:
    by_stage: Mapping[str, dict[str, Any]] = defaultdict(dict)
    for key, value in config.knobs.items():
        number, _, name = key.partition(".")
        by_stage[number][name] = value
    stages = (by_stage[str(number)] for number in range(len(by_stage)))
    return [Config(str(knobs.pop("", "")), knobs) for knobs in stages]
