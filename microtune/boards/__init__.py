"""What a board is: its CPU, memory and connections, read from a YAML profile."""
