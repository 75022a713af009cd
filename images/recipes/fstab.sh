# Passes the fstab through each feature's fstab.mod.
source /recipes/target.sh

filter() {
    "$1" </out/fstab >/work/fstab && mv /work/fstab /out/fstab
}

cp /in/fstab /out/fstab
run_features fstab.mod filter
