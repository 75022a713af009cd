# The one layer of the Gardener extension's image: Python, its libraries and gpubake. It has no shell.

root=/work/root
mkdir -p "$root"/usr/{bin,sbin,lib,lib64}
ln -s usr/{bin,sbin,lib,lib64} "$root"/
unpack "$root" /in/packages/*.deb
record_packages "$root" /in/packages/*.deb

echo "gpubake:x:$USER_ID:$USER_ID::/:/usr/sbin/nologin" >"$root/etc/passwd"
echo "gpubake:x:$USER_ID:" >"$root/etc/group"
# The package's script would have made this file.
mkdir -p "$root/etc/ssl/certs"
cat "$root"/usr/share/ca-certificates/mozilla/*.crt >"$root/etc/ssl/certs/ca-certificates.crt"

rm -rf "$root"/usr/share/{bug,gdb,info,lintian,locale,man} "$root"/usr/lib/*/gconv
find "$root/usr/share/doc" -type f ! -name copyright -delete

tar --create --mode=u=rwX,go=rX -C /in/files . | tar --extract --no-same-owner -C "$root"

# Byte code for what the process imports, since its file system is read-only. This also shows that
# no library is missing.
PYTHONHASHSEED=0 PYTHONPATH=$PYTHON_PATH chroot "$root" python3 -B -c '
import py_compile, sys
import pipeline.cli.program, pipeline.extension.tasks.run, pipeline.stores.s3
for file in sorted({getattr(module, "__file__", None) or "" for module in sys.modules.values()}):
    if file.endswith(".py"):
        py_compile.compile(file, doraise=True)'

pack_layer "$root"
