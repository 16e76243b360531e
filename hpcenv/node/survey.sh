#!/bin/bash
# Gather what needs no Python: the allocation, and nvidia-smi's answer.
# usage: survey.sh FOLDER
folder=$1

# In salloc's shell the job's variables are set, and this is not its node.
[ -n "${SLURMD_NODENAME-}" ] || unset "${!SLURM_@}"

for name in SLURM_JOB_ID SLURM_JOB_PARTITION SLURM_JOB_NUM_NODES SLURM_CPUS_ON_NODE SLURM_JOB_GPUS \
    SLURM_STEP_GPUS SLURM_GPUS_ON_NODE CUDA_VISIBLE_DEVICES; do
    [ -z "${!name+set}" ] || echo "$name=${!name}"
done >"$folder/allocation.txt"
echo "NODE=${SLURMD_NODENAME:-$(uname -n)}" >>"$folder/allocation.txt"

# A sick GPU can hang nvidia-smi so that no signal ends it, so it is left behind, not waited for.
(
    timeout --kill-after=2 60 nvidia-smi -q -x >"$folder/nvidia-smi.txt" 2>&1
    echo $? >"$folder/nvidia-smi.status"
) &
for ((tenths = 0; tenths < 650; tenths++)); do
    [ -s "$folder/nvidia-smi.status" ] && exit 0
    sleep 0.1
done
echo 124 >"$folder/nvidia-smi.status"
