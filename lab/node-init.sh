#!/bin/bash
# Process 1 of a namespace node: a private copy-on-write view of the machine's root, and sshd.
# Usage: node-init.sh EMPTY_DIRECTORY PUBLIC_KEY JOB_SOFTWARE
set -eu
scratch=$1 public_key=$2 software=$3

mount -t tmpfs tmpfs "$scratch"
cd "$scratch"
mkdir upper work root
mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
cd root

mount -t proc proc proc
mount -t sysfs -o ro sysfs sys
mount -t tmpfs -o mode=755 tmpfs run
mount -t tmpfs tmpfs tmp
mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mkdir dev/pts dev/shm run/sshd
mount -t devpts -o newinstance,ptmxmode=666,gid=5 devpts dev/pts
mount -t tmpfs tmpfs dev/shm
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr

mkdir -p opt/job
mount --bind -o ro "$software" opt/job
install -m 644 "$public_key" run/sshd/lab_key.pub

# Leave behind what belongs to the machine: its settings, its resolver and root's home.
mount -t tmpfs -o mode=700 tmpfs root
rm -rf etc/resolv.conf etc/nccl.conf etc/cloud etc/profile.d/* etc/security/limits.d/* etc/ssh/sshd_config.d/*
echo 'nameserver 127.0.0.1' > etc/resolv.conf
sed -i 's/^hosts:.*/hosts: files dns/' etc/nsswitch.conf
: > etc/environment

mkdir .machine
pivot_root . .machine
umount --lazy /.machine
ip link set lo up

ssh-keygen -q -t ed25519 -N '' -f /run/sshd/host_key
env -i /usr/sbin/sshd -D -e -h /run/sshd/host_key -o AuthorizedKeysFile=/run/sshd/lab_key.pub \
    -o StrictModes=no -o PermitRootLogin=prohibit-password -o UsePAM=yes &
sleep infinity &
wait
