from .gymnax_adapter import from_gymnax as from_gymnax
