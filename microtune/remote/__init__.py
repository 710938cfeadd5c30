"""Devices behind a TVM RPC tracker: using them, and offering them."""
