---
__allreduce_runtime_library: >-
  {{ 'nccl' if [allreduce_runtime_requirements] | flatten | join(' ') is search('(?is)^(?!.*torch).*nvidia[-_.]nccl') else 'torch' }}
