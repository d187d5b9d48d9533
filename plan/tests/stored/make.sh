#!/bin/bash
# Keeps the descriptions that a released binary stores for some jobs, and the tasks that it makes of them.
#
#   plan/tests/stored/make.sh SAPWOOD plan/tests/stored/format-1
set -euo pipefail
sapwood=$(realpath "$1")
fixture=$(realpath -m "$2")
work=$(mktemp -d)
trap 'kill "${root:-}" 2> /dev/null || true; wait; rm -rf "$work"' EXIT
mkdir -p "$fixture" "$work/in/reads" "$work/in/data/empty"
cd "$work/in"
export SAPWOOD_STATE=$work/root
"$sapwood" root --listen 127.0.0.1:0 --slots 0 --json > ../ready &
root=$!
until [ -s ../ready ]; do sleep 0.1; done

keep() {
    local name=$1
    shift
    "$sapwood" submit --name "job-$name" --dry-run "$@" > "$fixture/$name.txt" 2> /dev/null
    "$sapwood" submit --name "job-$name" "$@" > /dev/null 2>&1
    cp "$(grep -rl "job-$name" "$SAPWOOD_STATE/blobs/blobs")" "$fixture/$name.bin"
    chmod 644 "$fixture/$name.bin"
}

printf 'ash\nélm\n-oak tree\n' > trees
printf 'alpha,run name\n0.1,"a, b"\n0.2,c\n' > grid.csv
for name in reads/a_R1.fq reads/b_R1.fq data/ref; do echo $name > $name; done
printf '#!/bin/sh\n' > go
chmod +x go
cat > flow.toml <<'TOML'
policy = "lspan"
[[task]]
name = "align"
each-file = "reads/{s}_R1.fq"
shell = "cat {} > {s}.bam"
output = "{s}.bam"
priority = 4
[[task]]
name = "call"
input = "*.bam"
command = ["./go", "{#}"]
output = "vcf/"
TOML
keep plain --range 08..12:2 --env 'A={}' --env B=b --needs gpu=0.5,mem=1GB --on far,near --retries 2 \
    --retry-delay 3s --timeout 1h --estimate 90s --speculate --priority -2 --max-failures 5 -- echo {} {#}
keep lines --each-line trees --persistent --cwd /srv --value 2.5 --deadline 1h --preemptible -- cat
keep rows --each-row grid.csv --range -1..0 --map min-min -- fit {alpha} {run_name} {2}
keep globs --each-file 'reads/{s}_R1.fq' --input data --output '{s}-*.o' --output log -- ./go {} {.} {/} {/.} {//}
keep workflow flow.toml
keep wide --width 4 --min-width 2 --cross-site --site lab --leader-only -- mpirun solve
keep shell --each-line trees --range 1..1 --shell -- 'e {} "{}" '\''{}'\'' $'\''{}'\'' $(e {}) `e {}` $(({2})) # {}
cat <<END
{}
END'
