site_name: cvxstat
site_description: Convex statistics on cvxpy, with any convex constraint and a proof with every answer
use_directory_urls: false
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
watch: [README.md, CHANGELOG.md, cvxstat, notebooks]

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            # Docstrings explain the parameters that need it, and examples show what is returned.
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false

nav:
  - Overview: index.md
  - Regression:
      - linear.md
      - data.md
      - models.md
      - survival.md
      - shapes.md
      - smooth.md
      - inference.md
      - paths.md
      - large-data.md
      - aml.md
  - Other problems:
      - covariance.md
      - distributions.md
      - detectors.md
      - design.md
      - nonlinear-design.md
  - Across the package:
      - certificate.md
      - duality.md
      - integration.md
      - reference.md
      - changelog.md
  - Notebooks:
      - notebooks/regression.md
      - notebooks/logistic.md
      - notebooks/insurance.md
      - notebooks/survival.md
      - notebooks/inverse.md
      - notebooks/aml.md
      - notebooks/covariance.md
      - notebooks/detectors.md
      - notebooks/design.md
      - notebooks/duality.md
  - For developers:
      - figures.md
      - benchmarks.md
      - architecture.md
