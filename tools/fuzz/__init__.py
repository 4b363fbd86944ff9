"""Gives the readers mutated files. Each must give a result or an error of Tenon's."""
