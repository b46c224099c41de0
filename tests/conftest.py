import os

# The tests run in parallel, and their matrices are too small to benefit from BLAS threads.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
