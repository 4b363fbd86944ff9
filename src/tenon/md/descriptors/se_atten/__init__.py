"""DPA-1: one embedding net for all types, with type embeddings and optional attention."""
