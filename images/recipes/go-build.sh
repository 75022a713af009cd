# Compiles the programs of one build of components.yaml from the locked Go modules in /in/proxy.

export GOPROXY=file:///in/proxy GOSUMDB=off GOTOOLCHAIN=local GOPATH=/work/go GOCACHE=/work/cache
# The compiler trades some memory for time.
export GOGC=200
PATH=$(echo /usr/lib/go-*/bin):$PATH
source /recipes/go-module.sh

list_modules >/work/modules
while read -r module folder; do
    for file in "$folder"/{LICENSE,LICENCE,COPYING,NOTICE}*; do
        [ ! -f "$file" ] || printf '== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(<"$file")"
    done
done </work/modules >/out/licences.txt

for file in $C_PROGRAMS; do
    gcc -Os -static -s -DVERSION="v$VERSION" -o "/out/$(basename "$file" .c)" "$upstream/$file"
done

for target in $TARGETS; do
    echo "== ${target%:*}"
    go build -trimpath -buildvcs=false -tags "${target#*:}" -o /out/ \
        -gcflags "all=$COMPILER_FLAGS" -ldflags "$LINKER_FLAGS" "${target%:*}"
done
