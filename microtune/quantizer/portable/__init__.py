"""A float graph, restated in the operators that TFLite Micro has. `restating` runs the steps."""
