"""The se_e2_a descriptor: DeepPot-SE, with one embedding net for each type or pair of types."""
