"""Portable C, for any CPU."""
