"""Generated assembly for Cortex-M cores with the DSP extension."""

from microtune.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = ()
