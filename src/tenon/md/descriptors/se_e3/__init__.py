"""The three-body descriptor, `se_e3`."""
