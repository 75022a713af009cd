# Runs NVIDIA's probes of the kernel's interfaces, which are the same for both module types.
source /recipes/kbuild.sh

printf '%s\n' '' 'obj-m :=' 'always-y := $(NV_CONFTEST_HEADERS:$(obj)/%=%)' >>Kbuild
make_modules

# Each module type joins the results in its own order.
rm -f conftest/{functions,generic,macros,patches,symbols,types}.h
echo "$conftest_key" >conftest/key
pack conftest --owner=0 --group=0 >/out/conftest.tar
