import io

from PIL import Image

from oto_tf.codecs.jpeg_tables import standard_tables


def test_each_quality_has_the_tables_that_libjpeg_writes():
    for quality in range(1, 101):
        Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), "JPEG", quality=quality)
        assert standard_tables(quality) == tuple(map(tuple, Image.open(stream).quantization.values()))
