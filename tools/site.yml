# The settings of the site. build_site.py fills in the generated pages.
site_name: stablecvx
use_directory_urls: false
theme:
  font: false
  features: [navigation.sections, content.code.copy]
extra_css: [site.css]
plugins:
  - search
  - autorefs
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [site_docstrings.py]
            filters: ["!^_", "!^(split|reader|term|is_open|with_target|get_metadata_routing)$"]
            inherited_members: true
            line_length: 80
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
markdown_extensions:
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - Manual:
      - programs.md
      - variants.md
      - algorithm.md
      - bounds.md
      - selection.md
      - effects.md
      - tables.md
      - command.md
      - solvers.md
      - comparing.md
      - reproduction.md
      - studies.md
      - glossary.md
  - Course: [GENERATED_COURSE]
  - Reference: [api.md, GENERATED_REFERENCE]
  - Development: [CONTRIBUTING.md, architecture.md, CHANGELOG.md]
