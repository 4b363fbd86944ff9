"""Trains and tests potentials on DeePMD-kit's input files and data. This is `tenon md`."""
