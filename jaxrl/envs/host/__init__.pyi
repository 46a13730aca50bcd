from .env import HostEnv as HostEnv
from .env import from_gymnasium as from_gymnasium
from .env import from_pettingzoo as from_pettingzoo
