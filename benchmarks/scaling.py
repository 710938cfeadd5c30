"""How import and planning grow with the number of operators. Run it from the checkout."""

import sys
import time
import tracemalloc
from pathlib import Path

from common import print_table

import microtune

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support import layers
from tests.support.models import Chain


def residual_network(operators: int) -> bytes:
    chain = Chain((1, 8, 8, 8))
    for _ in range(operators // 4):
        skipped = chain.last
        chain.layer(layers.conv, 8, kernel=1).layer(layers.depthwise).layer(
            layers.conv, 8
        ).residual(skipped)
    return chain.tflite()


def measure(operators: int) -> dict[str, str]:
    model, start = residual_network(operators), time.perf_counter()
    graph = microtune.load_model(model)
    imported = time.perf_counter()
    microtune.build(graph, "nucleo_l4r5zi")
    built = time.perf_counter()
    tracemalloc.start()
    microtune.build(model, "nucleo_l4r5zi")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return {
        "Import, seconds": f"{imported - start:.2f}",
        "Rewrite, choose, lower and plan, seconds": f"{built - imported:.2f}",
        "Python's peak memory, MB": f"{peak / 1e6:.0f}",
    }


if __name__ == "__main__":
    measure(4)  # Imports are not what is being timed.
    print_table({f"{count:,} operators": measure(count) for count in (100, 1000)})
