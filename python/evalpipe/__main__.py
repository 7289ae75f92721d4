"""`python -m evalpipe`, for when the program's folder is not on the path."""

import os
import subprocess
import sys

from ._binary import environment, find_binary

command = [find_binary(), *sys.argv[1:]]
if os.name == "nt":
    sys.exit(subprocess.call(command, env=environment()))
os.execve(command[0], command, environment())
