"""The radial descriptor, `se_e2_r`."""
