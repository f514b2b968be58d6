site_name: bayesfa
site_description: Bayesian factor analysis on PyMC
use_directory_urls: false
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Tasks:
      - Preparing data: data.md
      - Screening: screening.md
      - Classical methods: classical.md
      - Confirmatory models: confirmatory.md
      - Groups and covariates: groups.md
      - Paths, means and growth: paths.md
      - Change over time: waves.md
      - Many groups: many-groups.md
      - Two levels: levels.md
      - Sampling: sampling.md
      - Intervals for real rows: robust.md
      - Rotation: rotation.md
      - Results: results.md
      - Model fit: fit.md
      - Reliability: reliability.md
      - Scores: scores.md
      - Comparing models: comparison.md
      - Before and after a fit: workflow.md
      - Factors in your own model: own-models.md
      - Figures: figures.md
  - Look-up:
      - Reference: api.md
      - Glossary: glossary.md
      - From other packages: translation.md
      - The models: models.md
      - The samplers: samplers.md
      - What a fit holds: fit-format.md
      - Benchmarks: benchmarks.md
  - Development:
      - Architecture: architecture.md
      - Contributing: repository/CONTRIBUTING.md

validation:
  nav:
    omitted_files: info
  links:
    anchors: warn
    unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
