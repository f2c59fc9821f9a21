"""The HTML pages of `oto compare` and `oto preview`."""
