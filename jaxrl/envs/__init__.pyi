from .brax_adapter import from_brax as from_brax
from .gymnax_adapter import from_gymnax as from_gymnax
from .host.env import from_gymnasium as from_gymnasium
from .host.env import from_pettingzoo as from_pettingzoo
from .simple_spread import SimpleSpread as SimpleSpread
