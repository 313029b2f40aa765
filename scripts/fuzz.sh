#!/bin/sh
# Runs each fuzz target in turn for DURATION, like 10s, and fails if any did. PATTERN picks
# targets by "PACKAGE TARGET". Go keeps a failing input in the package's testdata/fuzz.
# FUZZ_PARALLEL bounds the processes.
set -eu
duration=${1:?usage: scripts/fuzz.sh DURATION [PATTERN]}
cd "$(dirname "$0")/.."

targets=$(grep -rE --include='*_test.go' --exclude-dir=.cache '^func Fuzz\w+\(' . |
	sed -E 's|/[^/]*:func (\w+).*| \1|' | grep -E -- "${2:-.}" | sort)
[ -n "$targets" ] || { echo "no fuzz target matches ${2:-}" >&2; exit 1; }

failed=
while read -r package target; do
	echo "== $package $target"
	# Go would otherwise spend up to a minute on shrinking each input that finds a new path.
	if ! output=$(scripts/go.sh test "$package" -run '^$' -fuzz "^$target\$" -fuzztime "$duration" -fuzzminimizetime 20x \
		${FUZZ_PARALLEL:+-parallel "$FUZZ_PARALLEL"} </dev/null 2>&1); then
		# Go sometimes reports the end of DURATION itself as a failure, with no input.
		printf '%s\n' "$output" | grep -qx '    context deadline exceeded' || failed="$failed $package:$target"
	fi
	printf '%s\n' "$output"
done <<END
$targets
END
[ -z "$failed" ] || { echo "failed:$failed" >&2; exit 1; }
