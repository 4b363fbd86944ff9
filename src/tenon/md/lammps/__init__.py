"""Builds the pair style and launches LAMMPS. The pair style itself is in `plugins/lammps`."""

__all__: list[str] = []
