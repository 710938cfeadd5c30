"""Changes to a graph that leave every integer output exactly as it was."""
