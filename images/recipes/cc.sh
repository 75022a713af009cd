#!/bin/bash
# Stands in for the compiler, under its name. Most of the time for one of NVIDIA's C files goes
# into the kernel's headers, which are the same for all. So this parses them once for each group of
# files, into a precompiled header. The objects stay the same, byte for byte.

compiler=/usr/bin/${0##*/}
source=${!#}

# For each group, the header that brings the kernel's, and the headers that include that one.
case $source in
/work/source/nvidia/libspdm_*.c)
    header=internal_crypt_lib.h bringers='"internal_crypt_lib\.h"' ;;
/work/source/nvidia/*.c)
    header=nv-linux.h bringers='"(nv-linux|nv-msi|nv-dmabuf)\.h"' ;;
/work/source/nvidia-uvm/*.c)
    header=uvm_linux.h bringers='"uvm_[a-z0-9_]+\.h"' ;;
*) exec "$compiler" "$@" ;;
esac

# Whether the file includes the header before it defines anything that the header could notice.
# Kernels have not read __NO_VERSION__ since 2.4.
begins_with_header() {
    local line
    while read -r line; do
        if [[ $line =~ ^#\ *include ]]; then
            [[ ! $line =~ $bringers ]] || return 0
        elif [[ $line == '#'* && ! $line =~ ^#define\ +__NO_VERSION__$ ]]; then
            return 1
        fi
    done <"$source"
    return 1
}

[[ " $* " == *' -c '* ]] && begins_with_header || exec "$compiler" "$@"

stock=("$@") shared=() included=() own=() base_name=
while (($# > 1)); do
    case $1 in
    -include) included+=("$1" "$2") && shift ;;
    -o) own+=("$1" "$2") && shift ;;
    -c | -Wp,-M*) own+=("$1") ;;
    # The kernel's headers name it, so GCC would take the precompiled one for no other file.
    -DKBUILD_BASENAME=*) base_name=${1#*=} ;;
    *) shared+=("$1") ;;
    esac
    shift
done

key=$(printf '%s\n' "${shared[@]}" "${included[@]}" "$header" | sha256sum)
folder=/work/precompiled/${key:0:16}
if mkdir "$folder" 2>/dev/null; then
    echo "#include \"$header\"" >"$folder/source.h"
    # GCC reads this if it cannot use the precompiled one.
    echo '#error no precompiled header' >"$folder/header.h"
    "$compiler" "${shared[@]}" "${included[@]}" -x c-header "$folder/source.h" \
        -o "$folder/header.h.gch" 2>"$folder/log"
    touch "$folder/done"
fi
# Not to wait would leave it to chance which files get it.
until [ -e "$folder/done" ]; do sleep 0.1; done

# The kernel declares the stack pointer as a global register variable. GCC does not keep that in a
# precompiled header, and would then order the instructions around calls differently.
rest=$folder/${source##*/}.h
printf '%s\n' "#define KBUILD_BASENAME $base_name" \
    'register unsigned long gpubake_stack_pointer asm("sp");' >"$rest"

if "$compiler" "${shared[@]}" -include "$folder/header.h" -include "$rest" "${own[@]}" "$source" \
    2>"$rest.log"; then
    [ ! -s "$rest.log" ] || cat "$rest.log" >&2
else
    echo "note: ${source#/work/source/} is compiled the stock way, with no precompiled header" >&2
    exec "$compiler" "${stock[@]}"
fi
