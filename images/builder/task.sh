# Runs one task as the user who asked for it. settings.sh holds the task's environment and words.
. /run/gpubake/settings.sh

if ! rm -- "$token" 2>/dev/null; then
    echo "error: the Docker engine does not see this machine's files, such as $token" >&2
    echo "  Use an engine on this machine. If it is in a VM, share that folder with the VM." >&2
    exit 3
fi

if [ -s /run/gpubake/system.pem ]; then
    cp /run/gpubake/system.pem /etc/ssl/certs/ca-certificates.crt
fi
cp /run/gpubake/apt.conf /etc/apt/apt.conf.d/99gpubake

if [ "$uid" != 0 ]; then
    # The base may have an account with this id, and the first one counts.
    sed -i "1i gpubake:x:$uid:$gid::/:/bin/sh" /etc/passwd
    # No file outside the sandbox gets one of these ids, so any range serves that is not the user's.
    first=$((uid > gid ? uid : gid))
    first=$((first < 100000 ? 100000 : first + 1))
    echo "gpubake:$first:65536" | tee /etc/subuid >/etc/subgid
    chown -R "$uid:$gid" /run/gpubake
fi

cd "$folder"
umask "$mask"
exec setpriv --reuid "$uid" --regid "$gid" --groups "$groups" \
    /usr/lib/gpubake/bin/python -I -B /run/gpubake/start.py "$import_root" "$@"
