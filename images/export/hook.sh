#!/bin/sh
# Stands as exec.config, exec.late and exec.post of a feature that gpubake has exported. It runs
# the feature's own script of that name, and makes up for what Garden Linux's builder does otherwise.
set -eu

feature=$(dirname "$0")
stage=$(basename "$0")
# Only exec.post runs outside the image, and it is given the image's root.
root=${1:-}
config=$root/etc/containerd/config.toml
kept=$config.gpubake

fail() {
    echo "error: $*" >&2
    exit 1
}

# That builder passes nothing to a feature.
set -a
# shellcheck source=/dev/null
. "$feature/gpubake.env"
GPUBAKE_KERNEL=
for modules in "$root"/usr/lib/modules/*/kernel; do
    [ ! -d "$modules" ] || GPUBAKE_KERNEL=$(basename "$(dirname "$modules")")
done
set +a

# `gardener` lists the file in file.exclude, which comes between exec.late and exec.post.
if [ "$stage" = exec.post ] && [ -e "$kept" ]; then
    [ -e "$config" ] || cp -p "$kept" "$config"
    rm "$kept"
fi

# The toolkit may have brought libraries.
[ "$stage" != exec.config ] || ldconfig

[ ! -e "$feature/gpubake.$stage" ] || "$feature/gpubake.$stage" "$@"

[ "$stage" = exec.late ] || exit 0

nvidia-ctk --version ||
    fail "toolkit $GPUBAKE_TOOLKIT does not run in this image; its C library may be too old." \
        "Build a later release, or export with 'toolkit_source: packages'."

if [ -e "$feature/file.include/etc/containerd/config.toml" ] && [ -e "$config" ]; then
    if containerd --version | grep -Eq ' v?1\.[0-9]' &&
        grep -Eq '^[[:space:]]*version[[:space:]]*=[[:space:]]*[3-9]' "$config"; then
        fail "this release has containerd 1.x, which cannot read $config." \
            "Write that file with 'version = 2', which 2.x reads too."
    fi
    cp -p "$config" "$kept"
fi
