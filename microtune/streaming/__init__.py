"""Which rows of each layer a sliding window can keep from one hop to the next."""
