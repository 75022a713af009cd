# Sourced first by every recipe. Inputs are under /in, and results go to /out.
set -Eeuo pipefail
shopt -s nullglob inherit_errexit
umask 022

# The summary of a failed step quotes the first line that says "error:".
fail() {
    echo "error: $*" >&2
    exit 1
}

# unpack FOLDER DEB...
unpack() {
    local deb
    for deb in "${@:2}"; do
        dpkg-deb --fsys-tarfile "$deb" |
            tar --extract --keep-directory-symlink --no-same-owner --same-permissions -C "$1"
    done
}

# record_packages FOLDER DEB...: where vulnerability scanners look for what dpkg did not install.
record_packages() {
    local deb
    mkdir -p "$1/var/lib/dpkg/status.d"
    for deb in "${@:2}"; do
        dpkg-deb --field "$deb" >"$1/var/lib/dpkg/status.d/$(dpkg-deb --field "$deb" Package)"
    done
}

# pack FOLDER [OPTION...]: a tar stream that depends on nothing but the content.
pack() {
    tar --create --format=pax --sort=name --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" \
        --pax-option=exthdr.name=%d/PaxHeaders/%f,delete=atime,delete=ctime "${@:2}" -C "$1" .
}

# pack_layer FOLDER: an OCI layer, with the digest of its uncompressed form.
pack_layer() {
    pack "$1" --owner=0 --group=0 --mode=a-s >/work/layer.tar
    sha256sum </work/layer.tar | cut -d ' ' -f 1 >/out/diff-id
    libdeflate-gzip -6 -c /work/layer.tar >/out/layer.tar.gz
}
