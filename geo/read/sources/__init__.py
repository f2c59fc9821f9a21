"""From what the user names to the files that are read: folders, lists, STAC items and pairs."""
