# Builds the NVIDIA container toolkit from the locked Go modules in /in/proxy.

export GOPROXY=file:///in/proxy GOSUMDB=off GOTOOLCHAIN=local GOFLAGS=-modcacherw
export GOPATH=/work/go GOCACHE=/work/cache CGO_ENABLED=1
PATH=$(echo /usr/lib/go-*/bin):$PATH

go mod download "$MODULE@v$VERSION"
cd "$(go list -m -f '{{.Dir}}' "$MODULE@v$VERSION")"

# NVML is opened at run time, so its symbols stay unresolved and must be bound lazily.
linker='-Wl,--export-dynamic -Wl,--unresolved-symbols=ignore-in-object-files -Wl,-z,lazy'
packages=("${@/#/./cmd/}")
go build -trimpath -buildvcs=false -o /out/ \
    -ldflags "-s -w -extldflags '$linker' -X $MODULE/internal/info.version=$VERSION" \
    "${packages[@]}"

go list -deps -f '{{with .Module}}{{.Path}} {{.Dir}}{{end}}' "${packages[@]}" | sort -u |
    while read -r module folder; do
        for file in "$folder"/{LICENSE,COPYING,NOTICE}*; do
            [ ! -f "$file" ] || printf '== %s: %s\n\n%s\n\n' "$module" "${file##*/}" "$(<"$file")"
        done
    done >/out/licences.txt
