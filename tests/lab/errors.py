"""The lab's one error."""


class LabError(Exception):
    """The lab could not be installed, started or stopped."""
