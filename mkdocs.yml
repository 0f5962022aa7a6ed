site_name: sb3_pbvf
site_description: Parameter-based value functions and REINFORCE for Stable-Baselines3
# So that the built site also opens from a folder, with no server.
use_directory_urls: false
exclude_docs: tools/
hooks: [docs/tools/hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, sb3_pbvf]
extra_css: [assets/site.css]

# The hooks add README.md as index.md, and every other file that a page links to.
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Guides:
      - guides/controller.md
      - guides/fine-tune.md
      - guides/logs.md
      - guides/simulator.md
      - guides/critic.md
      - guides/own-critic.md
      - guides/speed.md
      - guides/zoo.md
  - Algorithms:
      - pssvf.md
      - pavf.md
      - psvf.md
      - stochastic-pavf.md
      - temporal-difference.md
      - reinforce.md
  - Reference:
      - training.md
      - policies.md
      - benchmarks.md
  - API:
      - api/algorithms.md
      - api/policies.md
      - api/critics.md
      - api/tools.md
  - Project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md

not_in_nav: |
  /benchmarks/
  /examples/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections, navigation.footer]

markdown_extensions:
  - tables
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.arithmatex: {generic: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: sphinx
            docstring_section_style: list
            docstring_options: {warn_unknown_params: false}
            extensions: [docs/tools/arguments.py]
            allow_inspection: false
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_bases: false
            show_source: false
            show_signature: true
            separate_signature: true
            line_length: 88
            members: false
