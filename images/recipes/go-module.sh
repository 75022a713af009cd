# Sourced by `lock` and by go-build.sh, so that a compile needs just the modules that were pinned.
# Makes a Go module that requires $MODULE at $VERSION, and enters it.
#
# $MODULE is not built in its own folder for two reasons. The programs would not record its version,
# which vulnerability scanners read. And Kubernetes takes its libraries from folders that its module
# does not hold.

export CGO_ENABLED=$CGO GOWORK=off GOFLAGS='-modcacherw -mod=mod'

go mod download "$MODULE@v$VERSION"
upstream=$(go list -m -f '{{.Dir}}' "$MODULE@v$VERSION")

# A copy keeps the module's own choice of libraries, their checksums, and its runtime settings.
mkdir /work/module
cd /work/module
install --mode=644 "$upstream/go.mod" "$upstream/go.sum" .
go mod edit -module=gpubake.invalid/build -require="$MODULE@v$VERSION"

# Kubernetes 1.X.Y publishes each of those folders as a module of the version 0.X.Y.
while read -r library _ folder; do
    [[ $folder != ./staging/src/* ]] || go mod edit -replace="$library=$library@v0.${VERSION#*.}"
done <"$upstream/go.mod"

# Prints each module that the programs are made of, with its folder. Go downloads what it lacks.
# Each word of $TARGETS is a program, as PACKAGE:TAG,TAG.
list_modules() {
    local target
    for target in $TARGETS; do
        go list -deps -tags "${target#*:}" -f '{{with .Module}}{{.Path}} {{.Dir}}{{end}}' \
            "${target%:*}"
    done | sort --unique
}
