"""The language server: the only code that knows the protocol."""

import os

# OpenBLAS's threads spin against the analysis and the editor, here and in the jobs' processes.
# It reads this once, when NumPy is imported.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
