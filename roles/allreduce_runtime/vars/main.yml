---
__allreduce_runtime_requirements: >-
  {{ allreduce_runtime_requirements | railyard.fabric._parsed('allreduce_runtime_requirements') }}
__allreduce_runtime_library: >-
  {{ 'torch' if __allreduce_runtime_requirements | reject('search', '(?i)nvidia[-_.]nccl') | list else 'nccl' }}
