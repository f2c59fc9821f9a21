"""The server behind `geo.view` and `oto view`."""
