"""The chip as data: an instruction set, a core and the costs of its memories."""
