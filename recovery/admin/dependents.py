"""What depends on a row, as shown before it is deleted or renamed."""

from dataclasses import dataclass

CONFIRMED = "_despite_dependents"  # the tick that lets a rename through


@dataclass(frozen=True)
class Dependent:
    sentence: str
    url: str = ""
