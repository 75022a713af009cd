#!/bin/sh
# The initrd's /init: finds the disk, mounts the root and a verified /usr, and starts systemd.
# The kernel hands over root= on its command line, and the gpubake_* words as variables.

# Leaving init panics the kernel. There is no rescue shell, which would be a way past verity.
give_up() {
    echo "gpubake: cannot boot: $*"
    exit 1
}

# One driver can reveal the bus that another needs, so go on until no device is new.
load_drivers() {
    while devices=$(busybox cat /sys/bus/*/devices/*/modalias 2>/dev/null | busybox sort -u)
        [ "$devices" != "${known:-}" ]
    do
        known=$devices
        echo "$devices" | busybox xargs /usr/bin/modprobe --all --quiet --use-blacklist
    done
}

find_partition() {
    for _ in $(busybox seq 600); do
        /usr/bin/findfs "$1" 2>/dev/null && return
        load_drivers >&2
        busybox sleep 0.1
    done
    return 1
}

export PATH=/usr/bin
busybox mount -t devtmpfs devtmpfs /dev
busybox mount -t proc proc /proc
busybox mount -t sysfs sysfs /sys

# shellcheck disable=SC2013
for word in $(busybox cat /proc/cmdline); do
    case $word in root=*) root=${word#root=} ;; esac
done

# Even if the root needs none: cloud-init looks for its seed disk before udev has started.
load_drivers

device=$(find_partition "$root") || give_up "no disk holds $root; is its driver in the initrd?"
busybox mount -t ext4 -o ro "$device" /sysroot || give_up "cannot mount $device"

if [ -n "${gpubake_usr:-}" ]; then
    device=$(find_partition "$gpubake_usr") || give_up "no disk holds /usr"
    if [ -n "${gpubake_usr_hash:-}" ]; then
        tree=$(find_partition "$gpubake_usr_verity") || give_up "no disk holds the verity tree"
        /usr/bin/modprobe dm-verity
        DM_DISABLE_UDEV=1 /usr/bin/veritysetup open "$device" usr "$tree" "$gpubake_usr_hash" ||
            give_up "cannot set up verity for /usr"
        device=/dev/mapper/usr
    fi
    busybox mount -t "$gpubake_usr_type" -o "$gpubake_usr_options" "$device" /sysroot/usr ||
        give_up "cannot mount /usr; if verity reports corruption above, the disk was changed"
fi

busybox umount /proc /sys
busybox mount --move /dev /sysroot/dev
exec busybox switch_root /sysroot /sbin/init
