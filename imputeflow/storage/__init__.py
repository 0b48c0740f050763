"""Read and write tables and model files on local disks, in object stores and in databases."""
