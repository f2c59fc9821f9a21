"""The promise, on the scenes and codings of benchmarks/harm_search.py. That searches many more of them."""

import numpy as np
import pytest
from harm_scenes import SCENES, draw
from harm_search import TOLERANCE, jpeg, jpeg2000, mosaic, odd_tables, restores, score, spiht, stitched
from scenes import scene

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def check(code, names, seed, folder):
    rng = np.random.default_rng(seed)
    case = code(folder / "case", np.hstack([draw(name, [scene(256, 256)], rng) for name in names]), rng)
    gains = []
    for model in (model for model in ("tiny", "fast", "best") if restores(model, case)):
        gain, error = score(case, model)
        assert ((gain >= TOLERANCE) | (error < 1)).all(), (model, names, case.coding, gain)
        gains.append(gain)
    return np.array(gains)


@pytest.mark.parametrize("code", [jpeg, jpeg2000])
@pytest.mark.parametrize(("seed", "name"), list(enumerate(SCENES)), ids=list(SCENES))
def test_no_scene_comes_out_worse(seed, name, code, tmp_path):
    check(code, [name], seed, tmp_path)


@pytest.mark.parametrize("seed", range(6))
def test_no_tables_make_a_photograph_worse(seed, tmp_path):
    check(odd_tables, ["photograph"], seed, tmp_path)


@pytest.mark.parametrize("code", [jpeg2000, stitched, mosaic, spiht])
@pytest.mark.parametrize("seed", range(2))
def test_no_tile_of_a_mixture_comes_out_worse_and_a_photograph_gains(seed, code, tmp_path):
    other = ["hatching", "enlarged"][seed]
    assert (check(code, ["photograph", other], seed, tmp_path)[:, 0] > 0).all()
