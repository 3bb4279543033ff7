# conda supplies Python alone. The libraries and their versions come from requirements.lock.
name: windlib
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.15
  - pip
  - pip:
      - -r requirements.lock
