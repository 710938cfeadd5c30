"""Generated assembly for Helium, the 128-bit vectors of the Cortex-M55 and M85."""
