"""To make a template of your own, copy this folder, and override methods here."""

from microtune.project.zephyr import ZephyrTemplate


class Project(ZephyrTemplate):
    name = "zephyr"
