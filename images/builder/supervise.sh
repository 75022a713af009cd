# The first process of every builder container. Its job arrives on stdin, a size and then a tar,
# so that no setting shows in `docker inspect` or reaches an image. stdin then stays open for as
# long as gpubake lives: when it closes, the job is stopped, and the engine removes the container.
set -eu

read -r size
head -c "$size" | tar --extract --no-same-owner -C /run/gpubake

exec 3<&0 </dev/null
sh -eu /run/gpubake/job.sh 3<&- &
job=$!
{
    cat >/dev/null
    kill -TERM "$job"
    # Long enough to end the instances of a test on EC2.
    sleep 600
    kill -KILL "$job"
} <&3 2>/dev/null &

# `docker stop` ends a wait early, and the job has yet to clean up.
trap 'stopped=1; kill -TERM "$job"' TERM INT HUP
stopped=1
while [ -n "$stopped" ]; do
    stopped= status=0
    wait "$job" 2>/dev/null || status=$?
done
exit "$status"
