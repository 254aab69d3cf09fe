"""The machine and the installation. Nothing here imports TensorFlow."""
