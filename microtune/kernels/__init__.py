"""Families of fast kernels for each kind of CPU. docs/kernels.md describes the layout."""
