# shellcheck shell=bash
# Sourced by scripts/compare: runs workloads and tabulates their times.

# shellcheck disable=SC2034
{
    small_workloads=(matmul_512 matmul_1024 matvec chain softmax bilinear bilinear_backward tiny_ops mlp_step cnn_step gpt_step
        hash_grid spectrogram spectrogram_by_product)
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

# tabulate SCRATCH first|median: a Markdown table of the first round's first step, or of the median of the rounds' medians.
# A ratio is a runner's time over the first runner's in the same round, so above 1 the first runner is the faster.
tabulate() {
    awk -F '\t' -v which="$2" '
        # Sorts the first n of the list.
        function median(list, n,    i, j, item) {
            for (i = 2; i <= n; i++)
                for (j = i; j > 1 && list[j - 1] > list[j]; j--) { item = list[j]; list[j] = list[j - 1]; list[j - 1] = item }
            return (list[int((n + 1) / 2)] + list[int(n / 2) + 1]) / 2
        }
        !($1 in known) { known[$1]; runners[++width] = $1 }
        !($2 in listed) { listed[$2]; workloads[++height] = $2 }
        { round = ++rounds[$1, $2] }
        which == "median" || round == 1 { time[$1, $2, round] = (which == "first" ? $3 : $4) + 0 }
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
                    timed = paired = 0
                    for (round = 1; round <= rounds[runners[r], name]; round++) {
                        own = time[runners[r], name, round]
                        ours = time[runners[1], name, round]
                        if (own > 0) times[++timed] = own
                        if (own > 0 && ours > 0) ratios[++paired] = own / ours
                    }
                    value = median(times, timed)
                    if (timed) printf(value >= 100 ? " %.0f |" : " %.2f |", value); else printf " none |"
                    if (r == 1) continue
                    if (paired) printf " %.2f", median(ratios, paired)
                    if (paired > 1) printf " (%.2f to %.2f)", ratios[1], ratios[paired]
                    printf " |"
                }
            }
            printf "\n"
        }' "$1/times"
}
