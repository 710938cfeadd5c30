"""Each instruction set: its instructions, and how they are written."""
