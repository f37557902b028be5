site_name: repana
# `make docs` links the manual's files into this folder, so that the same relative links work in the repository and on the site.
docs_dir: build/manual
site_dir: build/site
use_directory_urls: false
exclude_docs: |
  /figures/*/results/
  *.pdf

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.indexes, navigation.footer, content.code.copy]

extra_css: [docs/site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # the options of each function are added to its docstring when it is imported
            filters: ["!.*"]  # only the members that a page lists
            group_by_category: false
            heading_level: 3
            show_source: false
            show_bases: false
            show_root_toc_entry: false
            separate_signature: true

nav:
  - Getting started:
      - README.md
      - docs/tutorial.md
  - How-to guides:
      - docs/guides/index.md
      - Analysing:
          - docs/guides/own-text.md
          - docs/guides/paper.md
          - docs/guides/pruning.md
          - docs/guides/fine-tunes.md
          - docs/guides/series.md
          - docs/guides/embeddings.md
          - docs/guides/norms.md
          - docs/guides/large-jobs.md
          - docs/guides/extending.md
      - Other kinds of model:
          - docs/guides/chat.md
          - docs/guides/languages.md
          - docs/guides/images-and-molecules.md
          - docs/guides/speech.md
          - docs/guides/arrays.md
      - Training:
          - docs/training/models.md
          - docs/training/data.md
          - docs/training/shape.md
          - docs/training/pretraining.md
          - docs/training/one-bit.md
  - Studies:
      - docs/studies/index.md
      - docs/studies/information.md
      - docs/studies/change.md
      - docs/studies/blocks.md
      - docs/studies/neighbours.md
      - docs/studies/geometry.md
      - docs/studies/dimensionality.md
      - docs/studies/contextuality.md
      - docs/studies/influence.md
      - docs/studies/projection.md
      - docs/studies/probes.md
      - docs/studies/syntax.md
      - docs/studies/sentence-pairs.md
      - docs/studies/predictions.md
      - docs/studies/similarity.md
  - Reproductions and validation:
      - docs/reproductions/validation.md
      - docs/reproductions/trials.md
      - docs/reproductions/evolution.md
      - docs/reproductions/pretrained.md
      - docs/reproductions/sepnorm.md
      - docs/reproductions/one-bit.md
      - docs/reproductions/pretraining.md
  - Reference:
      - docs/reference/commands.md
      - docs/reference/python.md
      - docs/reference/functions.md
      - docs/reference/models.md
      - docs/reference/corpora.md
      - docs/reference/reuse.md
      - docs/reference/formats.md
      - docs/reference/performance.md
      - docs/reference/limits.md
      - docs/reference/glossary.md
      - docs/reference/upgrading.md
      - docs/reference/credits.md
      - docs/reference/architecture.md
      - CONTRIBUTING.md
