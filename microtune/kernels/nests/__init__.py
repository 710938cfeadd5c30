"""One loop nest for each algorithm. A CPU's own folder supplies the micro-kernels."""
