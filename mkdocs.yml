site_name: thanos-gnn
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme: readthedocs

nav:
  - README.md
  - Start:
      - docs/install.md
      - docs/data.md
      - docs/events.md
      - docs/pyg.md
      - docs/choosing.md
  - The command line:
      - docs/commands.md
      - docs/tasks.md
      - docs/tables.md
      - docs/datasets.md
  - Your own loop:
      - docs/samplers.md
      - docs/models.md
      - docs/history.md
      - docs/tuning.md
      - docs/grarf.md
  - Large graphs:
      - docs/scaling.md
      - docs/disk.md
      - docs/gpu.md
      - docs/ranks.md
  - Look up:
      - docs/support.md
      - docs/api.md
      - docs/performance.md
  - Contribute:
      - docs/development.md
      - docs/kernels.md
      - docs/triton.md
      - docs/simulator.md
  - results/README.md
  - CHANGELOG.md
not_in_nav: /results/

validation:
  omitted_files: warn
  anchors: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/links]
          options:
            docstring_style: null
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
