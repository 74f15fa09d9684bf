"""The signals that ask a command to stop."""

import signal

# Under nohup, SIGHUP stays ignored.
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN))
