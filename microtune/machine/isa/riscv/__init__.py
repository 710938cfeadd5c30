"""RV32IMC."""
