"""Plain C, for any CPU."""

from microtune.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = ()
