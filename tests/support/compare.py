"""What "equal" means for outputs."""

import numpy as np


def assert_same(actual, expected, context=""):
    """Lists of outputs, one for each sample: integers exactly, floats to 1e-4 of the largest."""
    assert len(actual) == len(expected) > 0
    for number, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        for index, (got, wanted) in enumerate(zip(ours, theirs, strict=True)):
            where = (
                f"sample {number}, output {index}"
                f" {context[index] if isinstance(context, list) else context}"
            )
            assert got.dtype == wanted.dtype, where
            if wanted.dtype.kind == "f":
                largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
                np.testing.assert_allclose(
                    got.ravel(), wanted.ravel(), 0, 1e-4 * largest, err_msg=where
                )
            else:
                np.testing.assert_array_equal(got.ravel(), wanted.ravel(), err_msg=where)
