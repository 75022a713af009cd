# Takes one folder, $FOLDER, out of the kernel's source package. It goes below source/.

mkdir -p /work/root/source
dpkg-deb --fsys-tarfile /in/source.deb |
    tar --extract --to-stdout --wildcards './usr/src/linux-source-*.tar.xz' |
    tar --extract --xz --no-same-owner --strip-components=1 -C /work/root/source \
        --wildcards --no-wildcards-match-slash "*/$FOLDER" ||
    fail "the kernel's source has no folder $FOLDER"
pack /work/root --owner=0 --group=0 >/out/files.tar
