"""`bide.run_agent`, and the registration of the built-in proposal flow."""

from humantasks.agents import external  # noqa: F401  (importing them registers them)
from humantasks.agents.turns import run_agent

__all__ = ["run_agent"]
