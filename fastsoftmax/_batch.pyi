# It has only C functions: see _batch.pxd.
