"""Any Cortex-M through a debug probe and pyOCD: its memories, its flash, and a link to it."""
