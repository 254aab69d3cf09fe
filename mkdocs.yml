# docs/reference.md has the command that builds this site.
site_name: tfa_ext
site_dir: build/site
strict: true
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]

hooks:
  - docs/scripts/mirror.py
  - docs/scripts/reference.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/scripts/docstrings.py]
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
              warn_unknown_params: false
            docstring_section_style: list
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - pymdownx.superfences
  - toc:
      permalink: true
      # The anchors that a repository's own viewer gives the same headings.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

validation:
  anchors: warn
  unrecognized_links: warn
  nav: {omitted_files: ignore}

# Paths are from the repository's root. A page that is not listed here appears under "More".
nav:
  - Home: README.md
  - Start here:
      - docs/tutorials/first_task.md
      - docs/tutorials/stock_pipeline.md
      - docs/troubleshooting.md
      - docs/glossary.md
  - Train and ship:
      - docs/runs.md
      - docs/comparing.md
      - docs/tuning.md
      - docs/logs.md
      - docs/datasets.md
      - docs/serving.md
  - Tasks:
      - docs/environments.md
      - docs/tasks.md
      - docs/self_play.md
      - docs/janggi.md
      - docs/portfolio.md
  - Agents:
      - docs/agents.md
      - docs/learner.md
      - docs/memory.md
      - docs/lambda_dqn.md
      - docs/on_policy.md
      - docs/control.md
      - docs/extending.md
  - Buffers:
      - docs/buffers.md
      - docs/episodes.md
      - docs/migrating.md
  - Speed and machines:
      - docs/compiling.md
      - docs/distributed.md
      - docs/machines.md
  - Measurements:
      - docs/results.md
      - docs/benchmarks.md
  - The project:
      - CHANGELOG.md
      - docs/architecture.md
      - BUILD_NOTES.md
