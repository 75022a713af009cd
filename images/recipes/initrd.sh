# Sourced by image.sh. Makes /work/initrd.img from the image's own programs and modules.

initrd=/target/builder-initrd
mkdir -p "$initrd"/{dev,proc,run,sys,sysroot,usr/{bin,lib,lib64}}
ln -s usr/{bin,lib,lib64} "$initrd"/
ln -s usr/bin "$initrd/sbin"
ln -s busybox "$initrd/usr/bin/sh"
install --mode=755 /recipes/initrd-init.sh "$initrd/init"

# shellcheck disable=SC2016
in_target bash -euo pipefail -O nullglob -c '
    cd /builder-initrd
    for program in busybox findfs modprobe veritysetup; do
        path=$(command -v $program) || { echo "error: the initrd needs $program" >&2; exit 1; }
        cp -L "$path" usr/bin/
        ldd "$path" | grep -o "/[^ ]*" | while read -r library; do
            install -D "$library" ".$library"
        done
    done

    modules=/usr/lib/modules/$GPUBAKE_KERNEL
    sed "s/#.*//" /dev/null /etc/kernel/initrd-modules.d/*.conf | xargs printf "%s\n" | while read -r name; do
        if [ "$name" = "${name#-}" ] || modinfo -k "$GPUBAKE_KERNEL" "${name#-}" &>/dev/null; then
            echo "${name#-}"
        else
            echo "this kernel has no ${name#-}, which is optional" >&2
        fi
    done |
        xargs modprobe --set-version "$GPUBAKE_KERNEL" --all --ignore-install --show-depends |
        awk "/^insmod/ { print \$2 }" | sort -u | while read -r module; do
            install -D --mode=644 "$module" ".$module"
        done
    install -D --mode=644 -t ".$modules" "$modules"/modules.{builtin,builtin.modinfo,order}'

# The initrd as a whole is packed with zstd, which a kernel unpacks far faster than xz.
find "$initrd" -name '*.ko.xz' -exec xz --decompress {} +
in_target depmod --basedir /builder-initrd "$GPUBAKE_KERNEL"

for feature in ${BUILDER_FEATURES//,/ }; do
    extra=/builder/features/$feature/initrd.include
    [ ! -d "$extra" ] || tar -c -C "$extra" . | tar -x --keep-directory-symlink -C "$initrd"
done

find "$initrd" -exec touch --no-dereference --date="@$SOURCE_DATE_EPOCH" {} +
(cd "$initrd" && find . -print0 | sort -z |
    cpio --create --null --format=newc --reproducible --owner=0:0 --quiet) |
    zstd --quiet -9 >/work/initrd.img
rm -r "$initrd"
