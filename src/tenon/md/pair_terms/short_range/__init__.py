"""The short-range pair table, such as ZBL, that `use_srtab` blends with the fitting net."""
