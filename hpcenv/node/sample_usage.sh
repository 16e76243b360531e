#!/bin/bash
# Written by hpcenv. It measures the CPU time, memory and GPUs that a job uses on this node, for `hpcenv usage`.
# Usage: sampler.sh PID TASK, where PID is the job's shell. When its input closes, it measures once more and exits.
# With --further-node, it has no input. It measures a step's tasks, of which PID is one, until they have all ended.
# The files that it writes are described in hpcenv/launch/samples.py. Times are in hundredths of a second.
trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU XFSZ PIPE
export LC_ALL=C
# hpcenv sets these two in the job's copy.
is_large_array=0 has_whole_gpus=0
shell=$1 task=$2 folder=${0%/*} node=${SLURMD_NODENAME:-$HOSTNAME}
is_further_node=${3:+1} marker=$shell.$task@$node file=$folder/task.$task ended_file=$folder/node.$node
max_rows=120
((is_further_node)) && marker=$HPCENV_SAMPLER
# Otherwise the programs that it starts would count as the job's.
unset HPCENV_SAMPLER

clock() {
    read -r now _ </proc/uptime
    now=$((10#${now/./} - began))
}

# Set the variables that describe a process. Its name may hold any character. Fail if it has gone.
read_stat() {
    local text=''
    read -r -d '' text <"/proc/$1/stat"
    [ -n "$text" ] || return
    program=${text#*(}
    program=${program%)*}
    # shellcheck disable=SC2086  # These are numbers and a letter.
    set -- ${text##*) }
    state=$1 parent=$2 own=$((${12} + ${13})) reaped=$((${14} + ${15})) born=${20} is_thread=$((${36} < 0))
}

# Each kind of work has a share of one core, and must wait when it has used that up. The shares add up to 0.8%.
declare -A cost_factor=([cpu]=333 [memory]=500 [gpu]=333) allowed_at=([cpu]=-3000 [memory]=-6000 [gpu]=-3000)
charge() {
    read_stat $$
    ((allowed_at[$1] > now - 6000)) || allowed_at[$1]=$((now - 6000))
    allowed_at[$1]=$((allowed_at[$1] + (own + reaped - spent) * cost_factor[$1]))
    spent=$((own + reaped))
}

# Add the processes that have the job's variables: orphans, and the tasks of srun's steps on this node.
add_by_environment() {
    local entry pid files=()
    local -A values=()
    for pid; do files+=("/proc/$pid/environ"); done
    while IFS= read -r -d '' entry; do
        entry=${entry#/proc/}
        pid=${entry%%/*} entry=${entry#*:}
        values[$pid.${entry%%=*}]=${entry#*=}
    done < <(exec grep -aHszE '^(HPCENV_(SAMPLER|JOB_DIR)|SLURM_(JOB|STEP)_ID|SLURMD_NODENAME)=' "${files[@]}" </dev/null)
    for pid; do
        [[ ${values[$pid.SLURM_JOB_ID]} == "$SLURM_JOB_ID" && ${values[$pid.SLURMD_NODENAME]} == "$SLURMD_NODENAME" ]] ||
            continue
        if [ -n "${values[$pid.HPCENV_JOB_DIR]}" ]; then
            [[ ${values[$pid.HPCENV_SAMPLER]} == "$marker" && ${values[$pid.HPCENV_JOB_DIR]} == "$HPCENV_JOB_DIR" ]] ||
                continue
        elif [[ -z $SLURM_JOB_ID || -n $SLURM_STEP_ID || -z ${values[$pid.SLURM_STEP_ID]} ]]; then
            # Only the batch script's sampler takes a step that was started with --export=NONE.
            continue
        fi
        members[pid]=1
        [ "${values[$pid.SLURM_STEP_ID]}" = "$SLURM_STEP_ID" ] || saw_step=1
    done
}

add_descendants() {
    local pid is_growing=1
    while ((is_growing)); do
        is_growing=0
        for pid in "${!new_parent[@]}"; do
            [[ -z ${members[pid]} && -n ${members[new_parent[pid]]} ]] && members[pid]=1 is_growing=1
        done
    done
}

# Set `candidates` to the ids that were given out since the last sample. A node may have thousands of older processes.
list_new_processes() {
    local path pid first=$last_id
    read -r _ _ _ _ last_id </proc/loadavg
    candidates=("${undecided[@]}")
    if ((last_id == 0 || samples % 100 == 99 || (samples == 0 && is_further_node))); then
        # The ids may have gone all the way round between two samples, and some sandboxes do not tell the last one.
        for path in /proc/[1-9]*; do [ ! -O "$path" ] || candidates+=("${path#/proc/}"); done
    elif ((last_id >= first && last_id - first < 200)); then
        for ((pid = first; pid <= last_id; pid++)); do [ ! -e "/proc/$pid" ] || candidates+=("$pid"); done
    else
        for path in /proc/[1-9]*; do
            pid=${path#/proc/}
            ((last_id < first ? pid >= first || pid <= last_id : pid >= first)) && candidates+=("$pid")
        done
    fi
}

find_members() {
    local pid candidates new_parent=() is_young=() unexplained=()
    list_new_processes
    undecided=()
    for pid in "${candidates[@]}"; do
        [[ -z ${members[pid]} && -z ${new_parent[pid]} ]] || continue
        read_stat "$pid" || continue
        ((!is_thread && born >= shell_born - is_further_node * 6000 && pid != $$ && parent != $$)) || continue
        new_parent[pid]=$parent
        # A process gets its task's owner and variables some time after it starts.
        [[ $program == slurmstepd ]] && ((began + now - born < 6000)) || ((began + now - born < 50)) && is_young[pid]=1
    done
    add_descendants
    for pid in "${!new_parent[@]}"; do
        [[ -z ${members[pid]} && -O /proc/$pid ]] && unexplained+=("$pid")
    done
    ((${#unexplained[@]})) && add_by_environment "${unexplained[@]}" && add_descendants
    for pid in "${!is_young[@]}"; do [ -n "${members[pid]}" ] || undecided+=("$pid"); done
}

# A parent inherits the time of each child that it waits for. That is how children too short to be seen are counted.
# `unseen` is what parents have inherited beyond what was counted while their children ran.
measure_cpu() {
    local pid owed=$((unseen < 0 ? -unseen : 0)) inherited=0 ended=0 running=0 fresh=()
    for pid in "${!members[@]}"; do
        # If the id was used again, the time of birth differs.
        read_stat "$pid" && ((${born_of[pid]:-born} == born)) && fresh[pid]="$parent $own $reaped $born"
        [ "$program" != srun ] || saw_srun=1
        [ "$state" != R ] || running=$((running + 1))
    done
    # On a crowded node, a job wants more CPUs than it gets. In the first second, these may be hpcenv's own.
    ((running <= most_running || now < 100)) || most_running=$running
    for pid in "${!members[@]}"; do
        if [[ -z ${fresh[pid]} || ! -e /proc/$pid ]]; then
            ended=$((ended + is_awaited[pid] * (own_of[pid] + reaped_of[pid])))
            unset 'members[pid]' 'own_of[pid]' 'reaped_of[pid]' 'born_of[pid]' 'is_awaited[pid]'
            continue
        fi
        # shellcheck disable=SC2086
        set -- ${fresh[pid]}
        cpu=$((cpu + $2 - own_of[pid])) inherited=$((inherited + $3 - reaped_of[pid]))
        own_of[pid]=$2 reaped_of[pid]=$3 born_of[pid]=$4 is_awaited[pid]=${members[$1]:-0}
    done
    unseen=$((inherited - owed - ended))
    # A parent may be read just before it inherits. Time that has not come by the next sample never will.
    ((unseen >= -ended)) || unseen=$((-ended))
    ((unseen <= 0)) || cpu=$((cpu + unseen))
    if ((now - window_start >= 200)); then
        local percent=$(((cpu - window_cpu) * 100 / (now - window_start)))
        ((percent <= busiest)) || busiest=$percent
        window_start=$now window_cpu=$cpu
    fi
}

# Set `memory` with each shared page counted once. The kernel must walk every page for this, so it is slow.
measure_shares() {
    local pid path size files=() share=()
    for pid in "${!resident[@]}"; do files+=("/proc/$pid/$smaps"); done
    while read -r path size _; do
        pid=${path//[^0-9]/}
        share[pid]=$((share[pid] + size))
    done < <(exec grep -Hs '^Pss:' "${files[@]}" </dev/null)
    memory=0
    for pid in "${!resident[@]}"; do
        # A setuid program's pages cannot be read.
        [[ -n ${share[pid]} || -O /proc/$pid || ! -e /proc/$pid ]] || share[pid]=${resident[pid]}
        memory=$((memory + share[pid]))
    done
}

measure_memory() {
    local pid text resident=() sum=0 largest=0 mapped=0
    for pid in "${!members[@]}"; do
        text=''
        read -r -d '' text <"/proc/$pid/status"
        [[ $text == *$'\nVmHWM:'* ]] || continue
        # shellcheck disable=SC2086  # Pairs of a name and a size in kB.
        set -- ${text#*$'\nVmHWM:'}
        resident[pid]=$4 sum=$((sum + $4))
        # The kernel keeps each process's own peak, however short it was.
        (($1 <= peak)) || peak=$1
        (($4 <= largest)) || largest=$4
        [[ $9 != RssFile: ]] || ((${10} <= mapped)) || mapped=${10}
    done
    ((sum <= summed_peak)) || summed_peak=$sum
    ((mapped <= mapped_peak)) || mapped_peak=$mapped
    local change=$((sum > sum_when_read ? sum - sum_when_read : sum_when_read - sum))
    if ((sum - largest < 12000 + largest / 50)); then
        memory=$sum sum_when_read=$sum
    elif ((!is_ending && now >= allowed_at[memory] && (change > sum / 25 || now - read_at > 300))); then
        charge cpu
        measure_shares
        charge memory
        sum_when_read=$sum read_at=$now
    fi
    ((sum_when_read <= summed_peak_read)) || summed_peak_read=$sum_when_read
    ((memory <= sum)) || memory=$sum
    ((memory >= largest)) || memory=$largest
    ((memory <= peak)) || peak=$memory
    ((memory <= row_memory)) || row_memory=$memory
}

# nvidia-smi runs beside the sampler, since it may hang. `timeout` puts it in a process group of its own.
ask_gpus() {
    exec {smi_output}< <(exec timeout -s KILL 20 nvidia-smi --format=csv,noheader,nounits \
        --query-gpu=index,uuid,utilization.gpu,memory.used,memory.total,name </dev/null)
    smi=$! asked_at=$now
}

# Choose the job's own among the GPUs that nvidia-smi lists. One that cannot be told for certain is left out.
choose_gpus() {
    local device row names=() is_in_order=1 goes_by_place=0
    chosen=()
    if [ -z "${CUDA_VISIBLE_DEVICES+set}" ]; then
        chosen=("${!listing[@]}") gpu_count=${#listing[@]}
        return
    fi
    for row in "${listing[@]}"; do names+=("${row##*,}"); done
    for row in "${names[@]}"; do
        # Unlike nvidia-smi, CUDA numbers the fastest card first.
        [[ $row == "${names[0]}" || $CUDA_DEVICE_ORDER == PCI_BUS_ID ]] || is_in_order=0
    done
    # Where Slurm hides the other GPUs, it may still give the numbers that they have on the node.
    for device in "${devices[@]}"; do
        [[ $device == [0-9]* ]] && ((${#listing[@]} == gpu_count && (10#$device >= gpu_count || !is_in_order))) && goes_by_place=1
    done
    for device in "${!devices[@]}"; do
        for row in "${!listing[@]}"; do
            case ${devices[device]} in
            GPU-*) [[ ${listing[row]} == *", ${devices[device]}"* ]] ;;
            MIG-*) false ;;
            *) if ((goes_by_place)); then ((row == device)); else
                ((is_in_order)) && [ "${listing[row]%%,*}" = "${devices[device]}" ]
            fi ;;
            esac && chosen[device]=$row
        done
    done
}

collect_gpus() {
    local row gpu listing=() weight=$((asked_at - answered_at))
    kill -0 "$smi" && return
    while read -r -t 0.05 -u "$smi_output" row; do
        [[ $row == [0-9]*,*,*,*,*,* ]] && listing+=("$row")
    done
    exec {smi_output}<&-
    smi='' answered_at=$asked_at
    if ((${#listing[@]} == 0)); then
        gpu_problem=failed
        ((now - asked_at < 1900)) || gpu_problem=hung allowed_at[gpu]=$((now + 30000))
        return
    fi
    gpu_problem=''
    ((weight > 0)) || weight=1
    choose_gpus
    for gpu in "${!chosen[@]}"; do
        # With MIG the use is [N/A], and the memory is that of the whole card.
        [[ ${listing[chosen[gpu]]} =~ ^[^,]*,[^,]*,\ ([0-9]+),\ ([0-9]+),\ ([0-9]+),\ (.*) ]] || continue
        ((gpu_readings[gpu]++, gpu_time[gpu] += weight, gpu_use[gpu] += BASH_REMATCH[1] * weight))
        ((BASH_REMATCH[2] <= gpu_peak[gpu])) || gpu_peak[gpu]=${BASH_REMATCH[2]}
        ((BASH_REMATCH[2] <= row_gpu[gpu])) || row_gpu[gpu]=${BASH_REMATCH[2]}
        gpu_total[gpu]=${BASH_REMATCH[3]} gpu_name[gpu]=${BASH_REMATCH[4]//[^A-Za-z0-9.-]/_}
    done
}

# Set `row`. Every third number in it is a peak since the row before, and the others only ever grow.
current_row() {
    local gpu
    row="$now $cpu $row_memory"
    for ((gpu = 0; gpu < gpu_count; gpu++)); do row+=" $((gpu_time[gpu])) $((gpu_use[gpu])) $((row_gpu[gpu]))"; done
}

# When the chart is full, join its rows in pairs. So a job of weeks has no more of them than a job of minutes.
add_row() {
    local first second index column joined=()
    current_row
    rows+=("$row") row_start=$now row_memory=0 row_gpu=()
    ((${#rows[@]} >= max_rows)) || return
    for ((index = 0; index < max_rows; index += 2)); do
        read -r -a first <<<"${rows[index]}"
        read -r -a second <<<"${rows[index + 1]}"
        for ((column = 2; column < ${#first[@]}; column += 3)); do
            ((first[column] <= second[column])) || second[column]=${first[column]}
        done
        joined+=("${second[*]}")
    done
    rows=("${joined[@]}") row_length=$((now * 2 / max_rows))
}

summarize() {
    local gpu
    summary="format=1 $request elapsed=$now cpu=$cpu busiest=$busiest peak=$peak summed_peak=$summed_peak"
    summary+=" summed_peak_read=$summed_peak_read mapped_peak=$mapped_peak saw_srun=$saw_srun saw_step=$saw_step"
    summary+=" most_running=$most_running gpu_problem=$gpu_problem cost=$spent finished=$is_ending gpus="
    for ((gpu = 0; gpu < gpu_count; gpu++)); do
        summary+="$((gpu_readings[gpu])),$((gpu_time[gpu])),$((gpu_use[gpu])),$((gpu_peak[gpu])),"
        summary+="$((gpu_total[gpu])),${gpu_name[gpu]};"
    done
    summary+=' .'
}

# On a full disk, the file stays as it was.
save() {
    summarize
    current_row
    if printf '%s\n' "$summary" "${rows[@]}" "$row" >"$file.part"; then mv -f "$file.part" "$file"; else rm -f "$file.part"; fi
    saved_at=$now saved_peak=$peak
}

# Each node has its own file, because NFS can lose a line when two nodes append at once.
# A line that a full disk has cut short must not spoil the next one, so each starts with a line break.
archive() { printf '\n%s' "$1" >>"$ended_file" && rm -f "$file"; }

# Wait for the next sample. Fail as soon as the job has ended.
rest() {
    local seconds pid waited
    if ((!is_further_node)); then
        printf -v seconds %d.%02d $(($1 / 100)) $(($1 % 100))
        read -r -t "$seconds"
        (($? > 128))
        return
    fi
    for ((waited = 0; waited < $1; waited += 25)); do
        read -r -t 0.25 -u "$silence"
        for pid in "${!members[@]}"; do [ ! -e "/proc/$pid" ] || continue 2; done
        return 1
    done
}

((is_further_node)) && exec {silence}<> <(:)
began=0
clock
began=$now now=0
read_stat "$shell" || exit
shell_born=$born
members=() undecided=() last_id=$shell own_of=() reaped_of=() born_of=() is_awaited=()
members[shell]=1
cpu=0 unseen=0 busiest=0 most_running=0 window_start=0 window_cpu=0 saw_srun=0 saw_step=0 spent=0 is_ending=0
memory=0 peak=0 summed_peak=0 summed_peak_read=0 mapped_peak=0 sum_when_read=0 read_at=0
rows=() row_start=0 row_length=100 row_memory=0 row_gpu=() saved_at=0 saved_peak=0
gpu_readings=() gpu_time=() gpu_use=() gpu_peak=() gpu_total=() gpu_name=() gpu_problem='' smi='' asked_at=-200 answered_at=0
smaps=smaps
[ ! -e /proc/self/smaps_rollup ] || smaps=smaps_rollup

devices=() has_gpus=0
for device in ${CUDA_VISIBLE_DEVICES//,/ }; do
    # CUDA, too, stops at the first entry that names no GPU.
    [[ $device =~ ^([0-9]+$|GPU-|MIG-) ]] || break
    devices+=("$device") has_gpus=1
done
gpu_count=${#devices[@]}
[[ -z ${CUDA_VISIBLE_DEVICES+set} && (-z $SLURM_JOB_ID || $has_whole_gpus == 1) ]] && has_gpus=1
hash nvidia-smi || gpu_problem=missing has_gpus=0

printf -v request 'task=%s node=%s started=%(%s)T id=%s' "$task" "$node" -1 "$$.$began"
request+=" nodes=$SLURM_JOB_NUM_NODES tasks=$SLURM_NTASKS cpus=$SLURM_CPUS_ON_NODE partition=$SLURM_JOB_PARTITION"
request+=" memory=$SLURM_MEM_PER_NODE memory_per_cpu=$SLURM_MEM_PER_CPU step=$SLURM_STEP_ID"
request+=" limit=${SLURM_JOB_END_TIME:+$((SLURM_JOB_END_TIME - SLURM_JOB_START_TIME))}"
request+=" shares_gpus=${SLURM_SHARDS_ON_NODE:+1}${CUDA_MPS_ACTIVE_THREAD_PERCENTAGE:+1}"
# The file is from before the job was requeued, or the task tried again.
read -r summary <"$file" && archive "$summary"

for ((samples = 0; ; samples++)); do
    clock
    [ -z "$smi" ] || { charge gpu && collect_gpus; }
    find_members
    measure_cpu
    measure_memory
    ((is_ending)) && break
    ((now - row_start < row_length)) || add_row
    # A job that is killed loses what was not saved, so a new peak is saved at once.
    save_after=$((now > 30000 || is_large_array ? 3000 : 100 + now / 10))
    ((now - saved_at >= save_after || peak > saved_peak + saved_peak / 10)) && save
    # Starting up is not charged, so that it does not delay the next samples.
    ((samples)) || { read_stat $$ && spent=$((own + reaped)); }
    charge cpu
    ((has_gpus && now >= allowed_at[gpu] && now - asked_at >= (now > 6000 ? 500 : 100))) && [ -z "$smi" ] && ask_gpus
    pause=$((now > 9600 ? 500 : 20 + now / 20))
    ((allowed_at[cpu] - now <= pause)) || pause=$((allowed_at[cpu] - now))
    rest "$pause" || is_ending=1
done
if [ -n "$smi" ]; then
    kill -s KILL -- "-$smi" "$smi"
    ((now - asked_at < 200)) || gpu_problem=hung
fi
charge cpu
if ((is_large_array)); then summarize && archive "$summary"; else save; fi
