"""From a float graph and samples to a standard quantised one that keeps its answers.

    portable/    restates the graph in operators that TFLite Micro has
    outliers     marks, in `batches`, the samples that may set no range
    mending      runs these two in turn, until the answers are sound:
      search       tries recipes: plain, `equalising`, `biases`, `widening` and `standardising`
      checking     judges the written file, bit for bit, on all the samples
    explaining   says what was kept wide, and why

A `recipe` is all that has been chosen, with the `extents` that `calibration` measured. From it,
`precision` gives each node its type and `ranges` each tensor its scale, and `conversion` rebuilds
the graph by the tables in `rules` and the arithmetic in `scales`. `trials` runs that in
`simulation`, for `judging`. All the while, `loops` lie flat among the other nodes.
"""
