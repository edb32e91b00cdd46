"""Python runs this as it starts, where this folder is on PYTHONPATH. See `clock_at`."""

import os
import socket
import time

_time = time.time
time.time = lambda: _time() + float(os.environ["TEST_CLOCK_OFFSET_S"])
# History records it, and a fixture should not name the machine that made it.
socket.gethostname = lambda: "gateway-host"
