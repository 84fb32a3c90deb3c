from humantasks.agents.flows import run_agent as run_agent
from humantasks.agents.tools import ToolRefused as ToolRefused, tool as tool
