#!/bin/bash
# Process 1 of a namespace node that runs a kubelet and no sshd.
# Usage: node-init.sh EMPTY_DIRECTORY
set -eu
. "$(dirname "$0")/../node-root.sh"

make_root "$1"
# The kubelet needs to see cgroups. They are the machine's, so neither it nor runc may make any.
mount --rbind /sys/fs/cgroup sys/fs/cgroup
enter_root
for hierarchy in $(findmnt --submounts --list --noheadings --output TARGET /sys/fs/cgroup); do
    mount -o remount,bind,ro "$hierarchy"
done

# Only the network's sysctls are the node's own. The kubelet insists on six others, so it is shown plain files.
for part in /proc/sys/*; do [ "$part" = /proc/sys/net ] || mount --bind -o ro "$part" "$part"; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=$(mktemp --tmpdir=/run)
    echo "${setting#*=}" > "$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done
ln -s null /dev/kmsg

# An overlay cannot hold the upper layer of another.
for directory in /var/lib/containerd /var/lib/kubelet; do mount --mkdir -t tmpfs -o mode=755 tmpfs $directory; done
mount --make-rshared /

touch /run/lab-node-is-isolated
sleep infinity &
wait
