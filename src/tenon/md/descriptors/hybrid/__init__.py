"""The `hybrid` descriptor, which concatenates other descriptors."""
