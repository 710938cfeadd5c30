"""To make a template of your own, copy this folder, and override methods here."""

from microtune.project.baremetal import BaremetalTemplate


class Project(BaremetalTemplate):
    name = "baremetal"
