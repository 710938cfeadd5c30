"""Talking to the firmware: frames, transports, the session and the debug executor."""
