"""Between the points that models predict and the target's own grid or stations in a file."""

from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hpcml.data.files import coordinates
from hpcml.data.grids.regrid import Grid
from hpcml.data.shards.schema import COORDINATES, Schema


class TargetGrid:
    def __init__(self, schema: Schema) -> None:
        self.schema, manifest = schema, schema.manifest
        if "file_order" in schema.constants:
            self.coordinates = xr.load_dataset(schema.folder / COORDINATES).drop_encoding()
            self.dimensions, self._order = tuple(manifest.target_dimensions), schema.constants["file_order"]
        else:  # the target lies on the predictors' grid
            self.coordinates = coordinates.of_axes(Grid.from_axes(manifest.lat, manifest.lon)).dataset
            self.dimensions, self._order = ("lat", "lon"), np.arange(len(schema.points)).reshape(manifest.shape[-2:])
        self.mapping = {"grid_mapping": next(iter(self.coordinates))} if self.coordinates else {}
        self._places = np.argsort(self._order.ravel())[schema.points]

    def to_file(self, values: np.ndarray) -> np.ndarray:
        """From ... x points, with NaN where nothing is predicted."""
        whole = np.full((*values.shape[:-1], self._order.size), np.nan, np.float32)
        whole[..., self._places] = values
        return whole.reshape(*values.shape[:-1], *self._order.shape)

    def from_file(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[: -self._order.ndim], -1)[..., self._places]

    def maps(self, title: str, fields: dict[str, tuple[np.ndarray, dict[str, Any]]], **labels: list[str]) -> xr.Dataset:
        """Each field has values and attributes. Its axes before the points are the first of the `labels`."""
        dataset = self.coordinates.assign_coords(labels).assign_attrs(title=title)
        for name, (values, about) in fields.items():
            dimensions = (*list(labels)[: values.ndim - 1], *self.dimensions)
            dataset[name.replace("@", "_")] = dimensions, self.to_file(values), about | self.mapping
        return dataset

    def read_map(self, path: Path, name: str, **labels: str) -> np.ndarray:
        with xr.open_dataset(path) as file:
            return self.from_file(file[name.replace("@", "_")].sel(labels).values)
