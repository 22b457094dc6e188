"""steady.py KIND LIBRARY: repeats one kind of work and checks each result, until told to stop.

The file `ask-PID` is answered with all that a probe could leave behind. `stop-PID` ends it.
"""

import atexit
import ctypes
import faulthandler
import gc
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
import warnings

kind, native = sys.argv[1], ctypes.CDLL(sys.argv[2])
native.signal_stack.restype = ctypes.c_long
faulthandler.enable()
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})
ASK, STOP = f"ask-{os.getpid()}", f"stop-{os.getpid()}"


def compute():
    total, value = 0, 0.5
    for number in range(20_000):
        total, value = (total * 31 + number) % 1_000_003, 3.9 * value * (1 - value)
    return total, value


def vectors():
    return native.keep_registers(ctypes.c_long(3_000_000))


def allocate():
    rows = [tuple(str(it) for it in range(row % 9)) for row in range(1500)]
    return len(repr(rows)), len(bytearray(300_000))


def sleep():
    began = time.monotonic()
    time.sleep(0.07)
    try:
        queue.Queue().get(timeout=0.05)
    except queue.Empty:
        return time.monotonic() - began >= 0.12


def wait():
    return [native.wait_in(call, 40) for call in range(5)]


def write():
    """The pipe is full for most of the time, and an interrupted write would come out short."""
    time.sleep(0.03)
    return os.write(reader.stdin.fileno(), bytes(200_000))


def state():
    hooks = [sys.excepthook, threading.excepthook, *sys.meta_path, sys.gettrace(), sys.getprofile()]
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "hooks": [*map(id, hooks), len(getattr(threading, "_threading_atexits", ()))],
        "streams": sorted({*vars(sys.stdout), *vars(sys.stderr)}),
        "signals": [*signal.pthread_sigmask(signal.SIG_BLOCK, ()), native.signal_stack()],
        "settings": [gc.get_threshold(), len(warnings.filters), sys.path, len(os.environ)],
        "globals": sorted(globals()),
    }


def repeat(work, answers):
    expected = work()
    assert kind not in ("vectors", "wait") or expected in (0, [0] * 5), expected
    while not os.path.exists(STOP):
        found = work()
        if found != expected:
            print(f"{kind} gave {found}, and not {expected}", file=sys.stderr, flush=True)
            os._exit(3)
        if answers and os.path.exists(ASK):
            os.remove(ASK)
            print(json.dumps(state()), flush=True)


if kind == "write":
    slowly = "import os, time\nwhile os.read(0, 30_000): time.sleep(0.01)"
    reader = subprocess.Popen([sys.executable, "-c", slowly], stdin=subprocess.PIPE)
    atexit.register(reader.communicate)
for _ in range(3 * (kind == "allocate")):
    threading.Thread(target=repeat, args=(allocate, False)).start()
repeat(globals()[kind], True)
