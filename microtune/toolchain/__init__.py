"""C compilers: finding one for a CPU, and building images and shared libraries with it."""
