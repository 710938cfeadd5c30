"""`quantize --max-flash`: whether a model compiles within that limit. It plans for a Cortex-M4."""

from functools import cache

from microtune.boards.catalog import load_board
from microtune.errors import DoesNotFitError
from microtune.model.graph import Graph
from microtune.planning.limits import Limits
from microtune.planning.planner import Planner

_CORE = "cortex-m4"
_SLOWEST = 1.5  # Beside the build with no limit. Plain loops are smaller, but far slower than that.


class FlashBudget:
    def __init__(self, max_flash: int) -> None:
        self._limits = Limits(max_flash=max_flash)
        board = load_board(_CORE).model_copy(update={"ram_bytes": None, "flash_bytes": None})
        self._planner = cache(lambda graph: Planner(graph, board, "model"))

    def holds_fast_kernels(self, graph: Graph) -> bool:
        default = self._planner(graph).plan(Limits()).first_guess
        plan = self._planner(graph).attempt(self._limits)
        return bool(plan and plan.first_guess.cost <= _SLOWEST * default.cost)

    def library_bytes(self, graph: Graph, remedy: str) -> int:
        """Raises DoesNotFitError with that remedy, if no build is within the limit."""
        try:
            return self._planner(graph).plan(self._limits).first_guess.library.flash_bytes
        except DoesNotFitError as error:
            raise DoesNotFitError(
                f"The quantised model needs {error.flash_bytes:,} bytes of flash on a Cortex-M4,"
                f" and --max-flash allows {self._limits.max_flash:,}. Nothing was written.",
                remedy,
            ) from None
