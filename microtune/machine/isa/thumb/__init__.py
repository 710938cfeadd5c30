"""Thumb, for Cortex-M cores."""
