"""Data sets, training, measuring, experiments and the command line."""

import sys

from thanos_gnn.harness.moved import MovedModules

sys.meta_path.append(MovedModules())
