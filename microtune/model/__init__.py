"""Models as one typed graph: reading them in, and rewriting them exactly."""
