"""Holds some memory, and then makes the file `ready-JOB-STEP`: hold.py MIB SECONDS [STATUS]."""

import os
import sys
import time

kept = b"x" * (int(sys.argv[1]) << 20)
open(f"ready-{os.environ['SLURM_JOB_ID']}-{os.environ.get('SLURM_STEP_ID')}", "w").close()
time.sleep(float(sys.argv[2]))
sys.exit(int(sys.argv[3]) if sys.argv[3:] else 0)
