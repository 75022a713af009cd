# Compiles one type of NVIDIA kernel modules against one kernel's headers.

mkdir /work/package
unpack /work/package /in/source.deb
mv /work/package/usr/src/*/ /work/source
cd /work/source

# The packager's patches, as DKMS would apply them, and then ours.
mapfile -t packaged < <(
    set +eu
    kernelver=$KERNEL source ./dkms.conf >&2
    for name in "${PATCH[@]}"; do echo "patches/$name"; done
)
for file in "${packaged[@]}" /in/patches/*; do
    patch --strip=1 --forward --batch --input="$file" || fail "patch ${file##*/} does not apply"
done

# By descriptor, since make before 4.4 knows no named jobserver.
exec 8<>/jobserver 9<>/jobserver
export MAKEFLAGS='-j --jobserver-auth=8,9'

# The headers name their own compiler. nvidia-drm is for displays, and debug information costs
# time and most of the size.
headers=/usr/src/linux-headers-$KERNEL
make modules KERNEL_UNAME="$KERNEL" SYSSRC="$(realpath "/lib/modules/$KERNEL/source")" \
    SYSOUT="$headers" NV_EXCLUDE_KERNEL_MODULES=nvidia-drm KCFLAGS=-g0 CONFIG_DEBUG_INFO_BTF_MODULES=

for module in nvidia*.ko; do
    # NVIDIA's licence forbids altering its binaries, and that includes the proprietary object.
    [ "$MODULE_TYPE" = proprietary ] || strip --strip-debug "$module"
    install --mode=644 "$module" /out/
done
