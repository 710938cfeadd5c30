"""One timing table for each core, for the planner, the scheduler, the emulator and calibration."""
