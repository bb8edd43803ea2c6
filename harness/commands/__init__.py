"""The commands. A new one is a file with a function of the same name, and one line here.

They import their work only when they run, so that `--help` needs neither pandas nor PyG.
"""

COMMANDS = [
    "inspect",
    "convert",
    "train",
    "predict",
    "embed",
    "compare",
    "bench",
    "bench_sampling",
    "bench_kernels",
    "bench_loading",
    "bench_scaling",
    "experiment",
    "check",
]
