# Compiles one type of NVIDIA kernel modules against one kernel's headers.
source /recipes/kbuild.sh

# With one time for all, make takes them as up to date, and runs only the probes that are missing.
if [ "$(tar --extract --to-stdout --file /in/conftest.tar ./key)" = "$conftest_key" ]; then
    mkdir conftest
    tar --extract --no-same-owner --file /in/conftest.tar -C conftest
    find conftest -exec touch --date="$(date --iso-8601=ns)" {} +
fi

mkdir /work/bin /work/precompiled
for compiler in /usr/bin/*gcc /usr/bin/*gcc-[0-9]*; do
    install /recipes/cc.sh "/work/bin/${compiler##*/}"
done
PATH=/work/bin:$PATH make_modules

for module in nvidia*.ko; do
    # NVIDIA's licence forbids altering its binaries, and that includes the proprietary object.
    [ "$MODULE_TYPE" = proprietary ] || strip --strip-debug "$module"
    install --mode=644 "$module" /out/
done
