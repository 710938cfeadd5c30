"""Vector kernels for x86-64 and 64-bit Arm."""

from microtune.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = ()
