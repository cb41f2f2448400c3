"""Levels, maps, and the calls over them."""
