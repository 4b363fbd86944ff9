"""`tenon exec`: the programs and Python modules that stand in for other tools under it."""
