"""Tune a neural network on a microcontroller, and ship it as an exact C library."""
