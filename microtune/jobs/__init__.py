"""What the commands do, as functions: run, profile, export and inspect."""
