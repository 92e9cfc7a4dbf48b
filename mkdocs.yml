site_name: interp-physics
site_dir: build/site
use_directory_urls: false # so that the site also works from a disk
strict: true
hooks: [scripts/docs_site.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]
extra_css: [docs/site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that one link works in both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: null
            extensions: [scripts/docs_site.py]
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: README.md
  - docs/install.md
  - Guides:
      - docs/guides/has-my-model-learned-the-law.md
      - docs/guides/recording-to-formula.md
      - docs/guides/gnn-injection.md
  - Methods:
      - Overview: docs/methods/index.md
      - docs/methods/behaviour.md
      - docs/methods/laws.md
      - docs/methods/probes.md
      - docs/methods/patching.md
      - docs/methods/circuits.md
      - docs/methods/dictionaries.md
      - docs/methods/interventions.md
      - docs/methods/verdicts.md
      - docs/methods/injection.md
      - docs/methods/known-answers.md
      - docs/samples.md
  - Worlds and data:
      - docs/worlds.md
      - docs/extending.md
      - docs/recordings.md
      - docs/real-orbits.md
  - Models:
      - docs/models.md
      - docs/training.md
      - docs/hooks.md
      - docs/own-models.md
      - docs/pretrained.md
      - docs/adapters.md
  - Results:
      - docs/findings.md
      - docs/findings/published-claims.md
      - docs/findings/injections.md
      - docs/findings/newtonian.md
      - docs/findings/discovery.md
      - docs/findings/circuit.md
      - docs/findings/any-law.md
      - docs/findings/verdicts.md
      - docs/findings/recordings.md
      - docs/findings/balls.md
      - docs/findings/method.md
      - docs/performance.md
  - Reference:
      - docs/commands.md
      - docs/sweeps.md
      - docs/glossary.md
      - docs/api.md
      - docs/architecture.md
      - CHANGELOG.md
