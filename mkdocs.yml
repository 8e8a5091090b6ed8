site_name: hkjax
use_directory_urls: false
watch: [hkjax]

theme:
  font: false
  features: [navigation.sections, content.code.copy, search.highlight]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            filters: ["!^_", "!^tree_"]
            inherited_members: true
            heading_level: 1
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            force_inspection: true  # shows defaults by value, not by the names of private constants
            docstring_section_style: list
            # Arguments that belong together share an entry, as in "key, num_samples".
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}

markdown_extensions:
  - l2m4m:LaTeX2MathMLExtension
  - pymdownx.highlight: {default_lang: pycon}
  - pymdownx.superfences
  - toc: {permalink: true}

nav:
  - index.md
  - choosing.md
  - Regularise a net: [penalty.md, estimators.md]
  - Explain a model: [interactions.md, effects.md, report.md, tables.md, plots.md]
  - Enforce and prove signs: [signs.md]
  - Bound an error: [risk.md, bounds.md, certify.md, discrepancy.md]
  - Compute and benchmark: [variation.md, performance.md]
  - Further tools: [classical-bounds.md, complexity.md, relu.md, spectral.md, kernels.md]
  - Studies:
      - studies/interactions.md
      - studies/penalty.md
      - studies/signs.md
      - studies/koksma-hlawka.md
      - studies/risk.md
      - studies/complexity.md
      - studies/spectral.md
  - Reference:
      - Overview: api.md
      - hkjax: reference/hkjax.md
      - hkjax.qmc: reference/qmc.md
      - hkjax.measures: reference/measures.md
      - hkjax.certify: reference/certify.md
      - hkjax.bounds: reference/bounds.md
      - hkjax.estimators: reference/estimators.md
      - hkjax.complexity: reference/complexity.md
      - hkjax.relu: reference/relu.md
      - hkjax.spectral: reference/spectral.md
      - hkjax.kernels: reference/kernels.md
      - hkjax.plot: reference/plot.md
      - hkjax.storage: reference/storage.md
  - architecture.md
