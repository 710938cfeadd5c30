"""An `Epilogue` as the arguments of `vector.h`'s functions."""

import numpy as np

from microtune.c_text import literal
from microtune.kernels.epilogue import Epilogue


def scaling_rows(multipliers: np.ndarray, shifts: np.ndarray) -> list[np.ndarray]:
    """As `mt_rescale_ints` takes them."""
    return [multipliers, np.maximum(shifts, 0), np.maximum(-shifts, 0)]


def template_values(epilogue: Epilogue) -> dict[str, str]:
    """`limits` ends the arguments of a store. `rescaling` ends those of `mt_rescale_ints`, and
    leaves out what the layer does not need."""
    if epilogue.form == "float":
        return {"limits": ", ".join(map(literal, epilogue.bounds))}
    return {
        "limits": ", ".join(map(str, (epilogue.output.zero_point, *epilogue.output_range))),
        "rescaling": f"{int(epilogue.shifts.max() > 0)}, {int(epilogue.keeps_negatives)}",
    }
