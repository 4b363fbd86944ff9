# Installs the pair style as sources. It is compiled where it is used, against the LAMMPS and the MPI
# that are there, so that Tenon's own build needs neither.

install(DIRECTORY plugins/lammps DESTINATION tenon/lib)
