"""Generated assembly for Cortex-M cores with the DSP extension."""
