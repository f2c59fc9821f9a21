"""The stated limits. Ordinary data stays below them, and a source that exceeds one is refused at once."""

MAX_PIXELS = 2 * 10**13
MAX_BLOCK_PIXELS, MAX_BLOCK_BYTES = 2**27, 2**30
MAX_VRT_DEPTH = 8
MAX_VRT_SOURCES = 1_000_000
MAX_CHUNK = 8192
MAX_REDUCTION = 256
