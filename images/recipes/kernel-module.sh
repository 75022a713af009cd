# Compiles a feature's kernel modules against one kernel's headers. The arguments go to make.

mkdir /work/source
[ ! -f /in/source.tar ] || tar --extract --no-same-owner --file /in/source.tar -C /work
if [ -f /in/source.tar ] && [ ! -d "/work/source/$FOLDER" ]; then
    fail "the source has no folder $FOLDER. At its top it has: $(ls /work/source | xargs)"
fi
cd "/work/source/$FOLDER"
[ ! -d /in/files ] || cp --recursive --remove-destination /in/files/. .
[ -f Kbuild ] || [ -f Makefile ] || fail "the module's folder has neither a Kbuild nor a Makefile"

# By descriptor, since make before 4.4 knows no named jobserver.
exec 8<>/jobserver 9<>/jobserver
export MAKEFLAGS='-j --jobserver-auth=8,9'

# The headers name their own compiler. Debug information costs time and most of the size.
make -C "/usr/src/linux-headers-$KERNEL" M="$PWD" KCFLAGS=-g0 CONFIG_DEBUG_INFO_BTF_MODULES= "$@" modules

for name in $MODULES; do
    file=$(find . -name "$name.ko" | sort | sed -n 1p)
    if [ -z "$file" ]; then
        made=$(find . -name '*.ko' -printf '%f\n' | sort | xargs)
        fail "the compile made no $name.ko. It made: ${made:-no module}"
    fi
    strip --strip-debug "$file"
    install --mode=644 "$file" /out/
done
