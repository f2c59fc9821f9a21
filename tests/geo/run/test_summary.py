from PIL import Image
from scenes import scene


def test_further_images_in_a_file_are_mentioned(oto, tmp_path):
    page = Image.fromarray(scene(16, 16))
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page, page], compression="jpeg")
    said = oto("restore", tmp_path / "pages.tif", tmp_path / "first.tif").err
    assert "first of 3 images" in said
    assert "restored jpeg" in oto("restore", said.split()[-1], tmp_path / "second.tif").err
