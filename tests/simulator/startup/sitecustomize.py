"""Python runs this as it starts, in the processes that inherit the PYTHONPATH of a simulated GPU's session."""

import os
import sys
from pathlib import Path

if os.environ.get("THANOS_SIMULATOR_PREFIX") == sys.prefix:  # a peer's environment has another torch
    sys.path.insert(0, root := str(Path(__file__).parents[3]))
    from tests.simulator.session import join_parent

    sys.path.remove(root)
    join_parent()
