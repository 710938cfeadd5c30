"""Generated assembly for float32 layers, on Cortex-M cores with an FPU."""
