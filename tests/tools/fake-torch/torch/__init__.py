"""A stand-in for PyTorch with two CUDA devices whose counters a test script moves.

It is for tests of the recorder and the screen that must run with no PyTorch installed, and on
Pythons for which PyTorch has no wheel. It proves nothing about the real library, which is tested
under cuda-sim. `hold` and `spike` are the script's own.
"""

from . import _C as _C
from . import cuda as cuda
from . import version as version
from .cuda import OutOfMemoryError as OutOfMemoryError
from .cuda import hold as hold
from .cuda import spike as spike
