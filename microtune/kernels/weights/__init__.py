"""How weights are laid out and stored in flash, and how they reach a micro-kernel."""
