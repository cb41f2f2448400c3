"""spconv's switches. Assigning any other of them is harmless."""

SPCONV_ALLOW_TF32 = False  # lets float layers use tensor cores, which cut the factors to 10 fraction bits
SPCONV_USE_DIRECT_TABLE = True  # has no effect
