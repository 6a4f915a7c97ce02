---
job_env_profile: auto
job_env_debug: false
job_env_overrides: {}
job_env_nccl_version: ""
