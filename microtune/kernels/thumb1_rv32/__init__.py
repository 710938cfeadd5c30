"""Generated assembly for cores with no SIMD: the Cortex-M0, M0+, M23 and M3, and RV32IMC."""
