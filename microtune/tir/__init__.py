"""Kernels as TIR: building them from TE or from loops, and lowering them to C."""
