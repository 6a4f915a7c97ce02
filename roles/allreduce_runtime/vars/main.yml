---
__allreduce_runtime_requirements: >-
  {{ allreduce_runtime_requirements | railyard.fabric._parsed('allreduce_runtime_requirements') }}
__allreduce_runtime_library: >-
  {{ 'nccl' if __allreduce_runtime_requirements | join(' ') is search('(?i)^(?!.*torch).*nvidia[-_.]nccl') else 'torch' }}
