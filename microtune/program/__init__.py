"""From kernels to a C library: lowering, the memory plan, and the source files."""
