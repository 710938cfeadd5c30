"""Makes kernels call the user's function at least every so many cycles.

The kernels and their memory stay as they were chosen. Code pays for itself out of a counter, and
calls the user's function when that runs out:

    if ((left -= cycles) < 0) { NAME_yield(); left = allowance - cycles; }

`cycles` is a cautious bound on one piece of code, found without running it. A loop that is short
enough is paid for whole, and a longer one pays at every turn. That holds for loops in TIR, in C
and in assembly, so a family of kernels needs to do nothing for it.
"""
