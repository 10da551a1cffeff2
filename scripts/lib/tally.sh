# shellcheck shell=bash
# Sourced by the scripts that run several suites, and print `N passed, N failed` last.

passed=0 failed=0

# tally TITLE COMMAND...: runs it, and adds up its lines of "N passed, N failed". A crash is a failure too, and so is a
# line that matches the pattern in `forbidden`.
tally() {
    local log status=0 good bad
    log=$(mktemp)
    echo "== $1"
    "${@:2}" 2>&1 | tee "$log" || status=$?
    read -r good bad < <(grep -oE '[0-9]+ passed[,;] [0-9]+ failed' "$log" | awk '{p += $1; f += $3} END {print p + 0, f + 0}')
    if [ -n "${forbidden:-}" ] && grep -q "$forbidden" "$log"; then status=1; fi
    if [ "$bad" -eq 0 ] && { [ "$status" -ne 0 ] || [ "$good" -eq 0 ]; }; then bad=1; fi
    passed=$((passed + good)) failed=$((failed + bad))
    rm "$log"
}

# check TITLE COMMAND...: runs it as one test.
check() {
    echo "== $1"
    if "${@:2}"; then passed=$((passed + 1)); else echo "FAILED $1" && failed=$((failed + 1)); fi
}

report() {
    echo "$passed passed, $failed failed"
    [ "$failed" -eq 0 ]
}
