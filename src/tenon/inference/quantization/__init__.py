"""`tenon quantize`: turns a float model into a `.tenon` file with 8-bit or 4-bit weights."""
