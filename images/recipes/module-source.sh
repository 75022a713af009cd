# Takes the source of the kernel modules out of a DKMS package.

mkdir /work/package
unpack /work/package /in/source.deb
pack /work/package/usr/src/*/ --owner=0 --group=0 >/out/source.tar
