"""From a float graph and samples to a standard quantised one that keeps its answers.

portable/       restates the graph in operators that TFLite Micro has
outliers        finds the samples that may set no range
extents         measures each float tensor on the rest
search          tries recipes: plain; `equalising` and `biases`; `widening`; `standardising`
  recipe          what has been chosen. `precision` gives each node its type, `ranges` each
                  tensor its scale, and `conversion` rebuilds the graph by `rules` and `scales`
  trials          runs a recipe in `simulation`, for `judging`
checking        judges the written file, bit for bit, on all the samples
"""
