"""The `.oto` accessor. It is imported with xarray, so it defers its own imports until it is used."""

import os
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING

import xarray

if TYPE_CHECKING:
    from oto_tf.codecs import Codec
    from oto_tf.inference.models import ModelLike


@xarray.register_dataarray_accessor("oto")
class ArrayAccessor:
    """`array.oto`."""

    def __init__(self, array: xarray.DataArray) -> None:
        self._array = array

    def restore(
        self,
        model: "ModelLike" = "fast",
        *,
        codec: "Codec | str | None" = None,
        source: str | os.PathLike[str] | None = None,
        chunk: int | None = None,
    ) -> xarray.DataArray:
        """The restored image, as a lazy array with the same dimensions, coordinates, attributes, name and dtype.

        Without `codec`, the array must hold its source file's own values, in any window, any of its bands and under
        any mask. The file then gives the codec, and the pixels around the window. Other values are refused.

        Args:
            model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
            codec: How the array's own values were compressed: a codec value or a SPEC. No file is needed then.
            source: The file that the array came from, where xarray has dropped `encoding["source"]`.
            chunk: The side of a chunk in pixels. It changes memory and speed, not the result.

        Example:
            >>> lazy = geo.open("mosaic.vrt").oto.restore()  # doctest: +SKIP
            >>> lazy[:, :1000, :1000].compute()  # doctest: +SKIP
        """
        from .objects import Request, restore_array

        return restore_array(self._array, Request.of(model, codec, source, chunk))


@xarray.register_dataset_accessor("oto")
class DatasetAccessor:
    """`dataset.oto`."""

    def __init__(self, dataset: xarray.Dataset) -> None:
        self._dataset = dataset

    def restore(
        self,
        model: "ModelLike" = "fast",
        *,
        codec: "Codec | str | None" = None,
        source: str | os.PathLike[str] | None = None,
        chunk: int | None = None,
        variables: Sequence[Hashable] | None = None,
    ) -> xarray.Dataset:
        """The dataset with its imagery lazily restored, and its other variables as they are.

        It takes the arguments of `DataArray.oto.restore`. Variables without a band dimension that share their
        source, dimensions and dtype are the bands of one image, in order.

        Args:
            variables: Which are imagery. The default is those with a band dimension, and those that were read from
                a file unless `codec` is given too; if there are none, all that have both spatial dimensions.

        Example:
            >>> bands = rioxarray.open_rasterio("ortho.tif", band_as_variable=True)  # doctest: +SKIP
            >>> bands.oto.restore().band_1  # doctest: +SKIP
        """
        from .objects import Request, restore_dataset

        return restore_dataset(self._dataset, Request.of(model, codec, source, chunk), variables)
