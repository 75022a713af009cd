# Sourced by the recipes that read or change the EFI partition of a finished disk.

while IFS=$'\t' read -r mount _ offset; do
    [ "$mount" != /efi ] || efi_offset=$offset
done </in/layout
