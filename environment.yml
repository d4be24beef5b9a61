# conda env create -f environment.yml && conda activate evoke
name: evoke
channels:
  - conda-forge
dependencies:
  - python=3.14
  - pip
  # For `make site`.
  - quarto
  # WebShop's reward.
  - spacy-model-en_core_web_sm
  # ALFWorld's planner is built from source.
  - c-compiler
  - cxx-compiler
  - cmake<4
  - make
  # tcmalloc: long runs on a CPU keep their speed with it.
  - gperftools
  - pip:
      - --constraint constraints.txt
      - --editable .[dev]
