#!/bin/bash
# Process 1 of a namespace node that runs sshd.
# Usage: node-init.sh EMPTY_DIRECTORY PUBLIC_KEY JOB_SOFTWARE
set -eu
scratch=$1 public_key=$2 software=$3
. "$(dirname "$0")/node-root.sh"

make_root "$scratch"
mkdir -p opt/job run/sshd
mount --bind -o ro "$software" opt/job
install -m 644 "$public_key" run/sshd/lab_key.pub
enter_root

ssh-keygen -q -t ed25519 -N '' -f /run/sshd/host_key
env -i /usr/sbin/sshd -D -e -h /run/sshd/host_key -o AuthorizedKeysFile=/run/sshd/lab_key.pub \
    -o StrictModes=no -o PermitRootLogin=prohibit-password -o UsePAM=yes &
sleep infinity &
wait
