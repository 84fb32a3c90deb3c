"""What flow code may call of the agents."""

from humantasks.agents.turns import run_agent as run_agent
