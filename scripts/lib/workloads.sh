# shellcheck shell=bash
# Sourced by scripts/compare: runs workloads and tabulates their times.

# shellcheck disable=SC2034
{
    small_workloads=(matmul_512 matmul_1024 matvec chain softmax bilinear bilinear_backward tiny_ops mlp_step cnn_step gpt_step)
    large_workloads=(gpt_step_large cnn_step_large mlp_step_large matmul_4096 chain_large bilinear_large
        bilinear_backward_large softmax_large matvec_large tiny_ops matmul_8192 {gpt2,resnet50}_step_{f32,f16,bf16})
}

# measure SCRATCH RUNNER WORKLOAD COMMAND...: runs COMMAND WORKLOAD, and adds its times to SCRATCH/times.
# Each runner and workload has its own caches, which are empty for its first run.
measure() {
    local scratch=$1 runner=$2 workload=$3 home line
    shift 3
    home="$scratch/$runner/$workload"
    mkdir -p "$home"
    line=$(cd "$home" && XDG_CACHE_HOME="$home" MESA_SHADER_CACHE_DIR="$home" RUSHLIGHT_CACHE="$home" \
        __GL_SHADER_DISK_CACHE_PATH="$home" TORCHINDUCTOR_CACHE_DIR="$home" "$@" "$workload" 2>stderr) || line=
    if [[ $line =~ \"first_ms\":\ ([0-9.]+),\ \"median_ms\":\ ([0-9.]+) ]]; then
        printf '%s\t%s\t%s\t%s\n' "$runner" "$workload" "${BASH_REMATCH[1]}" "${BASH_REMATCH[2]}" >>"$scratch/times"
        echo "$runner: $line" >&2
    else
        printf '%s\t%s\t\t\n' "$runner" "$workload" >>"$scratch/times"
        echo "$runner: $workload gave no time. $(grep -v '^$' "$home/stderr" | tail -n 2 | tr '\n' ' ')" >&2
    fi
}

# tabulate SCRATCH first|median: a Markdown table of the first run's first step, or of the best of the runs' medians.
# A ratio is a runner's time over the first runner's, so above 1 the first runner is the faster.
tabulate() {
    awk -F '\t' -v which="$2" '
        !($1 in known) { known[$1]; runners[++width] = $1 }
        !($2 in listed) { listed[$2]; workloads[++height] = $2 }
        $3 == "" { next }
        which == "first" && !(($1, $2) in time) { time[$1, $2] = $3 }
        which == "median" && (!(($1, $2) in time) || $4 + 0 < time[$1, $2]) { time[$1, $2] = $4 + 0 }
        END {
            printf "| workload | %s, ms |", runners[1]
            for (r = 2; r <= width; r++) printf " %s, ms | ratio |", runners[r]
            printf "\n|"
            for (c = 0; c < 2 * width; c++) printf " --- |"
            for (w = 1; w <= height; w++) {
                name = workloads[w]
                if (which == "first" && name !~ /_step/) continue
                printf "\n| `%s` |", name
                for (r = 1; r <= width; r++) {
                    timed = (runners[r], name) in time
                    value = timed ? time[runners[r], name] : 0
                    if (r == 1) ours = value
                    printf(timed ? (value >= 100 ? " %.0f |" : " %.2f |") : " none |", value)
                    if (r > 1) printf(timed && ours > 0 ? " %.2f |" : " |", ours > 0 ? value / ours : 0)
                }
            }
            printf "\n"
        }' "$1/times"
}
