from .gymnax_adapter import from_gymnax as from_gymnax
from .simple_spread import SimpleSpread as SimpleSpread
