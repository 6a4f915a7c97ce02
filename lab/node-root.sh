# The root of a namespace node: a private copy-on-write view of the machine's. Its process 1 sources this.

# Make it in the empty directory $1, and change to it. The machine's files are still at /.
make_root() {
    mount -t tmpfs tmpfs "$1"
    cd "$1"
    mkdir upper work root
    mount -t overlay overlay -o lowerdir=/,upperdir=upper,workdir=work root
    cd root

    mount -t proc proc proc
    mount -t sysfs -o ro sysfs sys
    mount -t tmpfs -o mode=755 tmpfs run
    mount -t tmpfs tmpfs tmp
    mount -t tmpfs -o mode=755 tmpfs dev
    cp -a /dev/{null,zero,full,random,urandom,tty} dev/
    mkdir dev/pts dev/shm
    mount -t devpts -o newinstance,ptmxmode=666,gid=5 devpts dev/pts
    mount -t tmpfs tmpfs dev/shm
    ln -s pts/ptmx dev/ptmx
    ln -s /proc/self/fd dev/fd
    ln -s fd/0 dev/stdin && ln -s fd/1 dev/stdout && ln -s fd/2 dev/stderr

    # Leave behind what belongs to the machine: its settings, its resolver and root's home.
    mount -t tmpfs -o mode=700 tmpfs root
    rm -rf etc/resolv.conf etc/nccl.conf etc/cloud etc/profile.d/* etc/security/limits.d/* etc/ssh/sshd_config.d/*
    echo 'nameserver 127.0.0.1' > etc/resolv.conf
    sed -i 's/^hosts:.*/hosts: files dns/' etc/nsswitch.conf
    : > etc/environment
}

enter_root() {
    mkdir .machine
    pivot_root . .machine
    umount --lazy /.machine
    ip link set lo up
}
