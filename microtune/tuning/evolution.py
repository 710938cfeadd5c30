"""MetaSchedule's evolutionary search and XGBoost model, over the knobs of a task's kernels.

MetaSchedule's own mutators and features work on loop nests, and cannot see inside a micro-kernel.
So here a trace has one decision, the number of a point in the space, and both work from its knobs.
XGBoost learns only how far the rule's estimate is off, which takes far fewer trials than the time.
This relies on MetaSchedule's Python interfaces, which move with each release of TVM.
"""

import logging
import math
import random
import sys
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import s_tir, te
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

from microtune.schedules.schedule import Config, Estimate
from microtune.tuning.history import differences

# A TuneContext would spend half a minute importing intrinsics for GPUs and other CPUs.
sys.modules.setdefault("tvm.s_tir.tensor_intrin", types.ModuleType("tvm.s_tir.tensor_intrin"))
logging.getLogger("tvm.s_tir.meta_schedule").setLevel(logging.ERROR)

_POINT = "microtune.point"
_POPULATION = 48
_FAILURE_PENALTY = 4.0


def _point_of(candidate: Any) -> int:
    return int(candidate.sch.mod["main"].body.block.annotations[_POINT])


def _features(configs: Sequence[Config], estimates: Mapping[Config, Estimate]) -> np.ndarray:
    """A column for each numeric knob, and one for each value of the others."""
    rows = []
    for config in configs:
        estimate = estimates[config]
        row = {
            "cycles": math.log(estimate.cycles),
            "scratch": estimate.scratch_bytes,
            "flash": estimate.flash_bytes,
        }
        for name, value in {"schedule": config.schedule, **config.knobs}.items():
            row |= {f"{name}={value}": 1} if isinstance(value, str) else {name: int(value)}
        rows.append(row)
    names = sorted({name for row in rows for name in row})
    return np.array([[row.get(name, 0) for name in names] for row in rows], np.float64)


@derived_object
class _KnobFeatures(ms.feature_extractor.PyFeatureExtractor):
    def __init__(self, features: np.ndarray) -> None:
        self.features = features

    def extract_from(self, context: Any, candidates: list[Any]) -> list[Any]:
        return [
            tvm.runtime.tensor(self.features[_point_of(candidate)][None])
            for candidate in candidates
        ]


@derived_object
class _CorrectedEstimate(ms.cost_model.PyCostModel):
    def __init__(self, features: np.ndarray, cycles: np.ndarray, seed: int) -> None:
        self.cycles = cycles
        self.model = ms.cost_model.XGBModel(
            extractor=_KnobFeatures(features),
            config=ms.cost_model.xgb_model.XGBConfig(max_depth=4, gamma=1e-5, eta=0.3, seed=seed),
            num_warmup_samples=0,
            early_stopping_rounds=5,
            adaptive_training=False,
            num_tuning_cores=1,
        )

    def update(self, context: Any, candidates: list[Any], results: list[Any]) -> None:
        errors = [
            ms.runner.RunnerResult(
                [float(result.run_secs[0]) / self.cycles[_point_of(candidate)]], None
            )
            for candidate, result in zip(candidates, results, strict=True)
        ]
        self.model.update(context, candidates, errors)

    def predict(self, context: Any, candidates: list[Any]) -> np.ndarray:
        speeds = self.cycles.min() / self.cycles[[_point_of(candidate) for candidate in candidates]]
        # Parents are drawn in proportion to their scores, so small differences need sharpening.
        return (np.maximum(self.model.predict(context, candidates), 0.01) * speeds) ** 8


@derived_object
class _TurnKnobs(ms.mutator.PyMutator):
    def __init__(self, configs: Sequence[Config], generator: random.Random) -> None:
        self.configs, self.generator = configs, generator

    def _initialize_with_tune_context(self, context: Any) -> None:
        """Nothing here depends on the context."""

    def apply(self, trace: Any, _: Any) -> Any:
        choice = next(
            instruction
            for instruction in trace.insts
            if instruction.kind.name == "SampleCategorical"
        )
        current = self.configs[int(trace.decisions[choice])]
        others = self.generator.sample(range(len(self.configs)), min(len(self.configs), 24))
        nearest = min(
            others, key=lambda point: differences(current, self.configs[point]) or math.inf
        )
        return trace.with_decision(choice, nearest, remove_postproc=True)

    def clone(self) -> "_TurnKnobs":
        return _TurnKnobs(self.configs, self.generator)


class Evolution:
    """The search over some of a task's configs, which are ordered from the best estimate."""

    def __init__(
        self, configs: Sequence[Config], estimates: Mapping[Config, Estimate], seed: int
    ) -> None:
        self._configs, self._points = (
            configs,
            {config: point for point, config in enumerate(configs)},
        )
        self._cycles = np.array([estimates[config].cycles for config in configs])
        data = te.placeholder((1,), "int8")
        self._module = tvm.IRModule(
            {"main": te.create_prim_func([data, te.compute((1,), lambda i: data[i])])}
        )
        self._model = _CorrectedEstimate(_features(configs, estimates), self._cycles, seed % 2**31)
        self._database = ms.database.MemoryDatabase()
        self._generator = random.Random(seed)
        self._learnt: set[Config] = set()

    def propose(self, seconds: Mapping[Config, float | None], count: int) -> list[Config]:
        """New configs to try, given the time of each so far, or None where it failed."""
        context = ms.TuneContext(
            self._module,
            target="c",
            space_generator=ms.space_generator.ScheduleFn(
                self._sample,
                sch_rules=[],
                postprocs=[],
                mutator_probs={_TurnKnobs(self._configs, self._generator): 1.0},
            ),
            search_strategy=ms.search_strategy.EvolutionarySearch(
                population_size=_POPULATION,
                init_min_unmeasured=_POPULATION // 2,
                genetic_num_iters=3,
                eps_greedy=0.15,
            ),
            rand_state=self._generator.randrange(1, 2**31),
            num_threads=1,  # With more, a seed does not repeat.
        )
        if not self._learn(context, seconds):
            return []
        # A new context does not know what has been measured, so ask for enough to leave some over.
        wanted = count + len(self._learnt)
        context.pre_tuning(
            wanted, wanted, context.generate_design_space(), self._database, self._model
        )
        proposed = [
            self._configs[_point_of(candidate)]
            for candidate in context.generate_measure_candidates() or []
        ]
        context.post_tuning()
        return [config for config in proposed if config not in seconds][:count]

    def _sample(self, schedule: s_tir.Schedule, point: int | None = None) -> None:
        odds = 1 / (np.arange(len(self._configs)) + 8.0)
        choice = schedule.sample_categorical(
            list(range(len(odds))), (odds / odds.sum()).tolist(), decision=point
        )
        schedule.annotate(schedule.get_sblock("root"), _POINT, choice)

    def _learn(self, context: Any, seconds: Mapping[Config, float | None]) -> bool:
        """Returns whether there is anything to go on."""
        times = [time for time in seconds.values() if time]
        candidates, results = [], []
        workload = self._database.commit_workload(context.mod)
        for config, time in seconds.items():
            if times and config in self._points and config not in self._learnt:
                self._learnt.add(config)
                schedule = s_tir.Schedule(context.mod)
                self._sample(schedule, self._points[config])
                results.append(
                    ms.runner.RunnerResult([time or _FAILURE_PENALTY * max(times)], None)
                )
                candidates.append(ms.MeasureCandidate(schedule, []))
                self._database.commit_tuning_record(
                    ms.database.TuningRecord(schedule.trace, workload, results[-1].run_secs)
                )
        if candidates:
            self._model.update(context, candidates, results)
        return bool(self._learnt)
