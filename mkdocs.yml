site_name: thanos-gnn
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
theme: readthedocs

nav:
  - README.md
  - docs/install.md
  - docs/choosing.md
  - docs/performance.md
  - docs/pyg.md
  - docs/samplers.md
  - docs/history.md
  - docs/tuning.md
  - docs/commands.md
  - docs/data.md
  - docs/tasks.md
  - docs/scaling.md
  - docs/grarf.md
  - docs/api.md
  - docs/kernels.md
  - docs/triton.md
  - docs/simulator.md
  - docs/development.md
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
