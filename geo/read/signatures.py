"""The bytes with which each picture format starts."""

JPEG_START, PNG_START, JP2_START, J2K_START = b"\xff\xd8\xff", b"\x89PNG", b"\0\0\0\x0cjP", b"\xff\x4f"
TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
