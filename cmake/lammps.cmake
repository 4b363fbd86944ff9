# Installs the sources of the LAMMPS pair style. They are compiled on the user's machine, against
# its LAMMPS and MPI, so that building Tenon needs neither.

install(DIRECTORY plugins/lammps DESTINATION tenon/lib)
