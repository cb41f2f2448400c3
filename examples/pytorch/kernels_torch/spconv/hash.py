"""spconv's hash table, which is absent."""

from ._absent import absent

HashTable = absent("hash.HashTable", "kernels_torch.lookup_coordinates")
