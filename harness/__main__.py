"""Where `thanos-gnn` starts, and `python -m thanos_gnn.harness`, which is what torchrun needs."""

from thanos_gnn.harness.errors import exiting_in_one_line


def main() -> None:
    with exiting_in_one_line():  # under a limit on memory, loading torch may already fail
        from thanos_gnn.harness import cli
    cli.main()


if __name__ == "__main__":
    main()
