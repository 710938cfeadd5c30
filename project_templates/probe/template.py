"""To make a template of your own, copy this folder, and override methods here."""

from microtune.project.probe import ProbeTemplate


class Project(ProbeTemplate):
    name = "probe"
