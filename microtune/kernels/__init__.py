"""How a node may run on each CPU family: families of kernels, and the knobs between them."""
