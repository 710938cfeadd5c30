"""A library as files for someone's firmware: plain C, a Zephyr module, or microTVM's archive."""
