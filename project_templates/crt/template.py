"""To make a template of your own, copy this folder, and override methods here."""

from microtune.project.crt import CrtTemplate


class Project(CrtTemplate):
    name = "crt"
