---
# pam_limits and systemd read their files in order of name, and the last one wins.
__memlock_file: zz-railyard.conf
__memlock_may_restart: >-
  {{ inventory_hostname in (memlock_restart_on.replace(',', ' ').split() if memlock_restart_on is string else memlock_restart_on) }}
