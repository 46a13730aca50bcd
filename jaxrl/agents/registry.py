"""The built-in agents: those that the package exports."""

import importlib.util

import jaxrl
from jaxrl.agents.agent import Agent

# An agent's module has its name, so the export alone makes it known to commands and to storage.
AGENTS: dict[str, type[Agent]] = {
    name.lower(): getattr(jaxrl, name)
    for name in dir(jaxrl)
    if name.isupper() and importlib.util.find_spec(f"jaxrl.agents.{name.lower()}")
}
