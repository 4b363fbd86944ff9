"""The se_e2_a descriptor with a type embedding, which DeePMD-kit's TensorFlow backend has."""
