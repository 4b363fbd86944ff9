"""What `tenon lammps` does before LAMMPS starts. The pair style itself is C++."""

__all__: list[str] = []
