"""Kernels for x86-64 and 64-bit Arm, as C over the primitives in `vector.h` and `wide.h`."""
