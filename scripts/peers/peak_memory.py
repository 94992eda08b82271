"""Runs a command that prints a JSON object, and adds `peak_resident_bytes` to it.

This is its own small process because Linux starts a child's peak at the size of its parent.
"""

import json
import os
import subprocess
import sys

if __name__ == "__main__":
    child = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)
    assert child.stdout
    output = child.stdout.read()
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(os.waitstatus_to_exitcode(status))
    unit = 1 if sys.platform == "darwin" else 1024
    print(json.dumps(json.loads(output) | {"peak_resident_bytes": usage.ru_maxrss * unit}))
