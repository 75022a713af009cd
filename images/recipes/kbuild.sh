# Sourced by the recipes that compile. Leaves the patched source in the current folder.

mkdir /work/source
cd /work/source
tar --extract --no-same-owner --file /in/source.tar

# The packager's patches, as DKMS would apply them, and then ours.
mapfile -t packaged < <(
    set +eu
    [ ! -f dkms.conf ] || kernelver=$KERNEL source ./dkms.conf >&2
    for name in "${PATCH[@]}"; do echo "patches/$name"; done
)
for file in "${packaged[@]}" /in/patches/*; do
    patch --strip=1 --forward --batch --input="$file" || fail "patch ${file##*/} does not apply"
done

# All that decides what conftest finds, beside the kernel and its compiler.
conftest_key=$(cat conftest.sh Kbuild Makefile ./*.mk | sha256sum)

# make would otherwise ask the compiler about its options again for each probe.
printf '%s\n' '' 'NV_CONFTEST_CFLAGS := $(NV_CONFTEST_CFLAGS)' >>Kbuild

# By descriptor, since make before 4.4 knows no named jobserver.
exec 8<>/jobserver 9<>/jobserver
export MAKEFLAGS='-j --jobserver-auth=8,9'

# The headers name their own compiler. nvidia-drm is for displays, and debug information costs
# time and most of the size.
make_modules() {
    make modules KERNEL_UNAME="$KERNEL" SYSSRC="$(realpath "/lib/modules/$KERNEL/source")" \
        SYSOUT="/usr/src/linux-headers-$KERNEL" NV_EXCLUDE_KERNEL_MODULES=nvidia-drm KCFLAGS=-g0 \
        CONFIG_DEBUG_INFO_BTF_MODULES=
}
