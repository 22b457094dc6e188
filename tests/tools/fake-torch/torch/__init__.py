"""A stand-in for PyTorch with two CUDA devices whose counters a test script moves.

It proves the probe's logic, not the real library's behaviour. Each call that the probe may make
is appended to `calls.log`. `hold`, `spike` and `initialise` are the script's own.
"""

from . import _C as _C
from . import cuda as cuda
from .cuda import OutOfMemoryError as OutOfMemoryError
from .cuda import hold as hold
from .cuda import initialise as initialise
from .cuda import spike as spike
