# Read by Zensical: `zensical build --strict`, or `zensical serve`.
site_name: kdearray
site_description: Density estimation for bounded and compositional data
use_directory_urls: false
exclude_docs: |
  /docstrings.py
  __pycache__/
watch: [kdearray]

theme:
  name: material
  font: false  # the site fetches nothing from elsewhere
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [docs/docstrings.py]
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            line_length: 80

nav:
  - Quick start: index.md
  - Choosing a method: choosing.md
  - Estimating:
      - Automatic estimates: automatic.md
      - Kernel estimates: estimates.md
      - Bandwidths: bandwidths.md
      - Bounds: bounds.md
      - Compositions: compositions.md
      - Tutorial: tutorial.md
  - Using a density:
      - Probabilities and draws: distribution.md
      - Plots: plots.md
      - scikit-learn: sklearn.md
      - JAX and PyTorch: arrays.md
      - GPUs, shards and Dask: devices.md
  - Measurements:
      - Performance: performance.md
      - Accuracy: accuracy.md
      - Errors against a known truth: theory.md
      - Classical experiments: classical_experiments.md
  - Reference:
      - API: api.md
      - Coming from other libraries: translations.md
      - Architecture: architecture.md
      - Engines: engines.md
