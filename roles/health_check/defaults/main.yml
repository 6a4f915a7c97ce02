---
health_check_reference: ""
health_check_max_out: 10%
health_check_resume: true
health_check_slurm_bin: ""
