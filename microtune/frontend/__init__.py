"""From whatever the user has to a checked graph, or to a refusal that names the cause."""
