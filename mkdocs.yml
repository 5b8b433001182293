site_name: ltdsl
site_description: A small language for longitudinal causal studies
use_directory_urls: false  # so that the built site also opens from a folder
hooks: [docs/hooks.py]
exclude_docs: |
  hooks.py
  __pycache__/
not_in_nav: rules/*
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [toc.integrate, navigation.sections, navigation.footer, content.code.copy]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.highlight:
      extend_pygments_lang: [{ name: ltm, lang: r }]  # near enough, for comments, numbers and text
  - pymdownx.superfences

nav:
  - Home: index.md
  - Start:
      - first-study.md
      - ideas.md
      - from-ltmle.md
      - from-lmtp.md
      - from-seqtarget.md
      - install.md
      - examples.md
  - Data:
      - files.md
      - missing.md
      - audit.md
      - records.md
      - codes.md
      - omop.md
      - target-trial.md
  - Analysis:
      - estimators.md
      - inference.md
      - regimes.md
      - populations.md
      - msm.md
      - survival.md
      - trials.md
      - outcomes.md
      - learners.md
      - The bootstrap and executors: bootstrap.md
      - variants.md
      - report.md
      - saving.md
  - Reference:
      - language.md
      - rules.md
      - command-line.md
      - python.md
      - writing.md
      - editors.md
  - The project:
      - validation.md
      - performance.md
      - limits.md
      - contributing.md
