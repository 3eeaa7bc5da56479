# Build the manual with `pip install -e ".[docs]"` and `mkdocs build --strict`.
site_name: mpdata
site_description: PyTorch dataset base classes for which num_workers > 0 just works
site_dir: build/manual
use_directory_urls: false # The built pages then open without a server.

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Recipes: recipes.md
  - choosing.md
  - Workers:
      - loader.md
      - migration.md
      - subclassing.md
      - workers.md
      - distributed.md
  - Datasets:
      - audio.md
      - audio_lists.md
      - audio_formats.md
      - images.md
      - image_lists.md
      - image_formats.md
      - reid.md
      - arrays.md
      - array_formats.md
      - columns.md
      - list_files.md
      - options.md
      - samplers.md
  - Storage:
      - archives.md
      - parquet.md
      - remote.md
  - Finding problems:
      - errors.md
      - warnings.md
      - check.md
      - rules.md
      - scan.md
  - Reference:
      - api.md
      - examples.md
      - performance.md
      - limits.md
      - upgrading.md
      - architecture.md

exclude_docs: _hooks/
not_in_nav: source/

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The default fonts would be fetched from a third party.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors as GitHub makes them, so that one link works there and here.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

hooks:
  - docs/_hooks/source_links.py

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/_hooks/docstrings.py]
            docstring_section_style: list
            docstring_options:
              ignore_init_summary: true
              returns_multiple_items: false
              returns_named_value: false
            filters: ["!^_", "!^(sampler|drop_last)$"] # Only Lightning and Accelerate read these.
            heading_level: 3
            line_length: 80
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
