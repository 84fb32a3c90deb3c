"""What flow code may call."""

from humantasks.agents import external  # noqa: F401  (importing them registers them)
from humantasks.agents.turns import run_agent

__all__ = ["run_agent"]
