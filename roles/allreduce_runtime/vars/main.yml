---
# Validation looks here for a Python with torch.
__allreduce_runtime_folder: /opt/railyard/runtime
