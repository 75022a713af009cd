# Sourced by the recipes that work on the node's root file system, /target.
# It is a tmpfs of the sandbox, so nothing is left behind however the build ends.

# The mounts live in a namespace of their own and end with the command.
in_target() {
    unshare --mount sh -ec '
        mount --rbind /dev /target/dev
        mount --rbind /proc /target/proc
        mount -t tmpfs tmpfs /target/run
        mount -t tmpfs tmpfs /target/tmp
        mount --rbind /builder /target/builder
        exec chroot /target "$@"' in_target "$@"
}

open_target() {
    mkdir -p /target/{builder,dev,proc,run,tmp}
    printf '#!/bin/sh\nexit 101\n' >/target/usr/sbin/policy-rc.d
    chmod 755 /target/usr/sbin/policy-rc.d
}

# Removes the scaffolding, and all that is secret or differs from one run to the next.
close_target() {
    rmdir /target/builder
    rm -f /target/usr/sbin/policy-rc.d
    rm -f /target/etc/ssh/ssh_host_* /target/var/lib/dbus/machine-id /target/etc/hostname
    rm -f /target/etc/{passwd,group,shadow,gshadow,subuid,subgid}-
    rm -f /target/var/cache/{ldconfig/aux-cache,debconf/*-old,apt/*.bin} /target/var/lib/dpkg/*-old
    find /target/var/log -type f -delete
    find /target/{run,tmp,var/tmp} -mindepth 1 -delete
    # Empty, not absent: systemd would take an absent one as a reason to apply its presets.
    : >/target/etc/machine-id
}

# run_features SCRIPT COMMAND...: runs that script of each feature, in order.
run_features() {
    local script=$1 feature
    for feature in ${BUILDER_FEATURES//,/ }; do
        [ -f "/builder/features/$feature/$script" ] || continue
        echo "== $feature/$script"
        "${@:2}" "/builder/features/$feature/$script" ||
            fail "$feature/$script exited with status $?"
    done
}

export DEBIAN_FRONTEND=noninteractive DEBCONF_NONINTERACTIVE_SEEN=true
