---
# pam_limits and systemd read their files in order of name, and the last one wins.
__memlock_file: zz-railyard.conf
__memlock_consent: memlock_restart_on
