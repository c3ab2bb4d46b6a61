# From the top of the repository: mkdocs build -f docs/site/mkdocs.yml
site_name: pgmbayes
site_description: Bayesian networks with a credible interval on every answer
docs_dir: ..
site_dir: ../../build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
exclude_docs: |
  /site/*
  !/site/*.css
hooks: [notebooks.py]
extra_css: [site/style.css]

theme:
  name: material
  font: false  # The theme's own fonts come from another server.
  icon:
    logo: material/graph-outline
  palette:
    primary: blue grey
    accent: amber
  features:
    - content.code.copy
    - navigation.footer
    - navigation.indexes
    - navigation.tabs
    - search.highlight

markdown_extensions:
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search:
      separator: '[\s\-.,()=]+'
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_style: numpy
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            extensions: [keywords.py]
            inherited_members: true
            filters: ["!.*"]  # Show only the members that a page lists.
            members_order: source
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - tutorial.md
      - routes.md
      - glossary.md
  - Guides:
      - Networks:
          - structure.md
          - model.md
          - sampling.md
          - pymc.md
          - checks.md
          - queries.md
          - families.md
      - Analyses:
          - analyze.md
          - effects.md
          - classifier.md
          - experts.md
      - Tables:
          - data.md
          - missing-values.md
          - groups.md
          - survival.md
          - dynamic.md
      - Results and files:
          - sharing.md
          - saved-models.md
          - privacy.md
          - network-files.md
          - command-line.md
  - Reference:
      - reference/index.md
      - reference/fitting.md
      - reference/model.md
      - reference/posterior.md
      - reference/network.md
      - reference/answers.md
      - reference/effects.md
      - reference/decisions.md
      - reference/checks.md
      - reference/families.md
      - reference/classifier.md
      - reference/errors.md
  - Measurements:
      - measurements/index.md
      - measurements/coverage.md
      - measurements/accuracy.md
      - measurements/computation.md
      - measurements/speed.md
  - Changelog: changelog.md
  - Architecture: architecture.md
