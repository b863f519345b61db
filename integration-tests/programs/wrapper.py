"""Runs its arguments as an entry point does, and leaves a trace of each time it gets past them."""

import os
import subprocess
import sys

rank = os.environ["PMI_RANK"]
print(f"wrapper {rank} begins", file=sys.stderr)
status = subprocess.call(sys.argv[1:])
with open(f"status.{rank}", "a") as trace:
    print(status, file=trace)
print(f"wrapper {rank} ends", file=sys.stderr)
sys.exit(status)
