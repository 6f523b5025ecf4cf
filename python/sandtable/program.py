"""The `sim` program, which the package holds."""

import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

SIM = Path(__file__).with_name("bin") / ("sim.exe" if sys.platform == "win32" else "sim")


def main() -> NoReturn:
    """Hands this process over to `sim`."""
    if sys.platform == "win32":
        # The console sends Ctrl-C to both processes.
        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call([SIM, *sys.argv[1:]]))
    # Python ignores this signal, and so would all that `sim` starts.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(SIM, [str(SIM), *sys.argv[1:]])
