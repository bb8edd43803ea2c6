"""`python -m thanos_gnn.harness`, which is what torchrun needs."""

from thanos_gnn.harness.cli import main

if __name__ == "__main__":
    main()
