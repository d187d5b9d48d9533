# shellcheck shell=sh
# The end of the batch script: runs "$@" once on each machine, with all that the job has there.
[ "${SLURM_JOB_NUM_NODES:-1}" -gt 1 ] || exec "$@"
counted=$SLURM_GPUS$SLURM_GPUS_PER_TASK$SLURM_GPUS_PER_SOCKET$SLURM_NTASKS_PER_GPU
# srun would divide the job by these once more.
unset SLURM_GPUS SLURM_GPUS_PER_TASK SLURM_GPUS_PER_SOCKET SLURM_GPUS_PER_NODE SLURM_GPU_BIND SLURM_CPUS_PER_GPU \
    SLURM_NTASKS_PER_GPU SLURM_NTASKS_PER_TRES SLURM_NTASKS_PER_CORE SLURM_NTASKS_PER_SOCKET \
    SLURM_CPUS_PER_TASK SRUN_CPUS_PER_TASK SLURM_TRES_PER_TASK SLURM_TRES_BIND
set -- --ntasks-per-node=1 --export=ALL --whole --overlap --cpu-bind=none --wait=0 --kill-on-bad-exit=0 "$@"

# Unless GPUs were counted by machine, a step gets all of them only by naming their number. Each word is HOSTS=GPUS.
parts=
[ -z "$counted" ] || parts=$(scontrol --details show job "$SLURM_JOB_ID" | awk '$1 ~ /^Nodes=/ {
    gsub(/\([^)]*\)/, ""); gpus = 0
    for (at = split(substr($NF, length("GRES=") + 1), kinds, ","); at > 0; at--)
        if (sub(/^gpu:(.*:)?/, "", kinds[at])) gpus += kinds[at]
    print substr($1, length("Nodes=") + 1) "=" gpus
}')
[ -n "$parts" ] || exec srun --ntasks="$SLURM_JOB_NUM_NODES" "$@"
set -f
steps='' status=0
for part in $parts; do
    gpus=--gpus=${part#*=}
    [ "$gpus" != --gpus=0 ] || gpus=--gres=none
    for host in $(scontrol show hostnames "${part%=*}"); do
        srun --nodelist="$host" --nodes=1 --ntasks=1 "$gpus" "$@" &
        steps="$steps $!"
    done
done
for step in $steps; do
    wait "$step" || status=$?
done
exit $status
