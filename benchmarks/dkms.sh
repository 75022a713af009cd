# One `dkms build`, with Debian's defaults. Our patches apply too, or some would not compile.
set -eu
mkdir /work/package /work/tree
dpkg-deb --extract /in/source.deb /work/package
cd /work/package/usr/src/*/
for file in /in/patches/*; do
    [ ! -f "$file" ] || patch --strip=1 --input="$file"
done
name=${PWD##*/}

dkms build -m "${name%-*}" -v "${name##*-}" -k "$KERNEL" -j "$JOBS" \
    --sourcetree /work/package/usr/src --dkmstree /work/tree
cp /work/tree/*/*/"$KERNEL"/*/module/* /work/
