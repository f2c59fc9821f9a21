"""What file formats say of their own compression, read from their bytes where GDAL does not tell."""
