"""Python runs this at start-up while the folder is on PYTHONPATH. See warm_workers.py."""

import sys

if "".join(getattr(sys, "orig_argv", [])[1:2]).endswith("slowpath/worker/main.py"):
    import warm_workers

    warm_workers.hand_over(sys.orig_argv[1:])
