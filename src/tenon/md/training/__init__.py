"""Training and testing potentials from DeePMD-kit's input files and data, for `tenon md`."""
