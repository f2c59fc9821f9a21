"""What GDAL does not tell of a file: that it is cut short, and that its alpha is premultiplied."""

import gzip
import os
import zipfile

import pytest
import tifffile
from rio_cogeo import cog_validate
from scenes import gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.scores import score


@pytest.mark.parametrize(
    "profile",
    [
        {"driver": "ENVI"},
        {"driver": "ENVI", "interleave": "bip"},
        {"driver": "PCIDSK"},
        {"driver": "PCIDSK", "interleaving": "pixel"},
    ],
    ids=str,
)
def test_a_raw_file_that_is_cut_short_is_refused(profile, tmp_path):
    path = write(tmp_path / "a.img", scene(256, 250).astype("uint16"), **profile)
    assert score(path, path)["ssim"] == 1
    os.truncate(path, 256 * 250 * 3 * 2 - 1)
    for use, other in ((score, path), (geo.restore, tmp_path / "out.tif")):
        with pytest.raises(OtoError, match=r"a\.img is truncated"):
            use(path, other)


def test_a_raw_format_may_be_short_because_it_is_compressed_or_tiled(tmp_path):
    envi = write(tmp_path / "a.img", scene(), driver="ENVI")
    envi.write_bytes(gzip.compress(envi.read_bytes()))
    with envi.with_suffix(".hdr").open("a") as header:
        header.write("file compression = 1\n")
    tiled = write(tmp_path / "b.pix", scene(), driver="PCIDSK", interleaving="tiled")
    assert score(envi, tiled)["ssim"] == 1


@pytest.mark.parametrize(("alpha", "label"), [("premultiplied", 1), ("yes", 2), ("unspecified", 0)])
@pytest.mark.parametrize("name", ["{}/in.tif", "GTIFF_DIR:1:{}/in.tif", "/vsizip/{}/in.zip/in.tif"])
def test_alpha_keeps_its_label_at_every_overview(alpha, label, name, tmp_path):
    source = write(tmp_path / "in.tif", scene(16, 600, 5), photometric="rgb", alpha=alpha)
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.write(source, "in.tif")
    result = geo.restore(name.format(tmp_path), tmp_path / "out.tif").destination
    with tifffile.TiffFile(result) as tiff:
        assert [page.extrasamples for page in tiff.pages] == [(label, 0)] * 2
    assert cog_validate(result, strict=True, quiet=True)[0] and gap(read(result), read(source)) == 0


def test_looking_for_the_label_logs_nothing(tmp_path, caplog):
    odd_nodata = 42113, "s", 0, "-10000"
    tifffile.imwrite(tmp_path / "in.tif", scene(16, 16, 4), extrasamples=[1], extratags=[odd_nodata])
    geo.restore(tmp_path / "in.tif", tmp_path / "out.tif")
    assert [record.message for record in caplog.records if record.name == "tifffile"] == []
