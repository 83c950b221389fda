site_name: fnops
use_directory_urls: false  # So that site/index.html opens without a server.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true}
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false}
            docstring_section_style: list
            filters: ["!^_"]
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - Topics:
      - conventions.md
      - pooling.md
      - normalization.md
      - losses.md
      - language-model-losses.md
      - norms.md
      - per-example.md
      - private-training.md
      - distributions.md
      - bayesian-models.md
      - flows.md
      - modeling.md
      - optimizers.md
      - scaling-out.md
  - Guides:
      - flax-and-equinox.md
      - porting.md
      - recipes.md
      - preference-losses.md
      - benchmarks.md
      - architecture.md
      - contributing.md
