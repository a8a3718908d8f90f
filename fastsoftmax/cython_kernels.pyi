# It has only C functions: see cython_kernels.pxd.
