"""From a module, a template and a board profile to firmware that is built and flashed."""
