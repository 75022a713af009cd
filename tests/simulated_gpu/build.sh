#!/bin/bash
# Makes /out/layer and /out/fabric, to go on top of a real installer, and /out/fake_pci.ko.
set -euo pipefail
cp -r /source /tmp/build
cd /tmp/build
make -s -j2 -C "/usr/src/linux-headers-$KERNEL" M="$PWD" KCFLAGS=-g0 CONFIG_DEBUG_INFO_BTF_MODULES= modules
cp fake_pci.ko /out/
install -D -t "/out/layer/opt/nvidia/modules/open/lib/modules/$KERNEL/nvidia" nvidia*.ko
install -D -t /out/layer/usr/bin nvidia-smi nvidia-persistenced
install -D -t /out/fabric/usr/bin nv-fabricmanager
install -D -t /out/fabric/usr/sbin nvlsm
install -D -m644 -t /out/fabric/usr/share/nvidia/nvswitch fabricmanager.cfg

nm --dynamic --defined-only /real-nvml |
    awk '$3 ~ /^nvml/ { print "__attribute__((weak)) int " $3 "(void) { return 3; }" }' >rest.c
mkdir -p /out/layer/usr/lib/x86_64-linux-gnu
/usr/bin/gcc-[0-9]* -shared -nostdlib -fPIC -DDRIVER_VERSION="\"$DRIVER_VERSION\"" nvml.c rest.c \
    -Wl,-soname,libnvidia-ml.so.1 -o "/out/layer/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.$DRIVER_VERSION"
