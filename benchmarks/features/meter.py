"""`meter FILE COMMAND...` writes the command's CPU seconds and peak kilobytes to the file.

It is a small process of its own because Linux starts a child's peak at the size of its parent.
"""

import os
import sys

if __name__ == "__main__":
    _, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
    with open(sys.argv[1], "w") as file:
        print(used.ru_utime + used.ru_stime, used.ru_maxrss, file=file)
    sys.exit(os.waitstatus_to_exitcode(status))
