import os

import rasterio.shutil
from scenes import YCBCR, area, scene, write

from oto_tf.geo.read.sources.folders import find_rasters


def test_a_folder_passes_over_no_raster_in_silence(oto, tmp_path):
    folder, elsewhere = tmp_path / "in", tmp_path / "elsewhere"
    for each in (folder, elsewhere):
        each.mkdir()
    write(elsewhere / "a.tif", scene(16, 16))
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    (folder / "dangling.tif").symlink_to("gone.tif")
    area([(0, 0), (9, 0), (0, 9)]).to_file(folder / "vector.gpkg")
    for table in ("one", "two"):
        rasterio.shutil.copy(
            elsewhere / "a.tif", folder / "two.gpkg", "GPKG", raster_table=table, append_subdataset=True
        )
    (folder / "cut.gpkg").write_bytes((folder / "two.gpkg").read_bytes()[:9000])
    failed = ", ".join(str(folder / name) for name in ("cut.gpkg", "dangling.tif", "two.gpkg"))
    summary = oto("restore", folder, tmp_path / "out").err.splitlines()[-1]
    assert summary == f"4 files: 0 restored, 1 unchanged, 3 failed: {failed}"


def test_a_wildcard_without_a_destination_costs_no_original(oto, tmp_path):
    tiles = [write(tmp_path / name, scene(16, 16), **YCBCR) for name in ("a.tif", "b.tif")]
    content = tiles[1].read_bytes()
    for options in ([], ["--overwrite"], ["--overwrite", "--co", "COMPRESS=DEFLATE"]):
        assert "looks like a source" in oto("restore", *tiles, *options).err
    assert "--mosaic" in oto("restore", *tiles, tmp_path / "merged.tif").err
    assert tiles[1].read_bytes() == content and sorted(tmp_path.iterdir()) == tiles
    assert oto("restore", tiles[0], f"{tmp_path}/out.tif/").err.endswith("1 file: 1 restored.\n")


def test_swapped_folders_cost_no_original(oto, tmp_path):
    originals, results = tmp_path / "originals", tmp_path / "results"
    originals.mkdir()
    content = write(originals / "a.tif", scene(16, 16), **YCBCR).read_bytes()
    for _ in range(2):
        assert oto("restore", originals, results, "--overwrite").status == 0
    assert "looks like a source" in oto("restore", results, originals, "--overwrite").err
    assert (originals / "a.tif").read_bytes() == content


def test_parts_of_rasters_tables_and_pipes_are_not_sources(tmp_path):
    for name, driver, options in [("a.mrf", "MRF", {"compress": "JPEG"}), ("b.bil", "EHdr", {}), ("c.img", "ENVI", {})]:
        write(tmp_path / name, scene(16, 16), driver=driver, **options)
    for name in ("cameras.xyz", "points.dat"):
        (tmp_path / name).write_text("1.5 2.25 3\n4.1 5.7 6\n2.2 8.1 9\n")
    os.mkfifo(tmp_path / "pipe.tif")
    assert [file.name for file in find_rasters(tmp_path)] == ["a.mrf", "b.bil", "c.img"]
