"""Users' own data: files become the model's inputs, a sample at a time, and outputs become files.

Each format's module gives `Source`s, `values` and `ranges` decide what their numbers mean, and
`reader` matches them to the model's inputs.
"""
