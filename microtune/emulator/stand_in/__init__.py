"""A debug probe for pyOCD with no USB and no socket, and an emulated chip behind it."""
