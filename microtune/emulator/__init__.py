"""Emulated boards. Each is a transport to the very image that would be flashed."""
