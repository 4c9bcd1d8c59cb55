# `seqsym leaderboard build` builds this into the site, as manual/.
site_name: seqsym manual
use_directory_urls: false
theme:
  name: material
  custom_dir: docs/theme
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
  palette: { primary: white }
exclude_docs: theme/
extra:
  generator: false
  homepage: "../index.html"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences, toc]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
nav:
  - index.md
  - tour.md
  - Using it:
      - benchmarking.md
      - developing.md
      - extending.md
      - own-data.md
      - leaderboard.md
  - The benchmark:
      - datasets.md
      - shapenet.md
      - methods.md
      - scores.md
      - results.md
      - differences.md
  - Reference:
      - commands.md
      - api.md
      - formats.md
      - speed.md
      - architecture.md
