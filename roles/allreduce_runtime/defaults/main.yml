---
allreduce_runtime_install: false
allreduce_runtime_requirements:
  - torch
allreduce_runtime_pip_options: []
