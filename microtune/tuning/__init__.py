"""Tasks, the search over their spaces, trials on a device, the log, and choosing from it."""
