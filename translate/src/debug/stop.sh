# Ends every process of the container that runs this script. Pass "shared" if other containers' processes are visible.
# shellcheck shell=sh
cgroups() { found=; while read -r line; do found="$found $line"; done <"/proc/$1/cgroup"; } 2>/dev/null
signal() {
  for process in /proc/[0-9]*; do
    cgroups "${process#/proc/}"
    if [ "$found" = "$own" ] && [ "$process" != "/proc/$$" ]; then kill "-$1" "${process#/proc/}" 2>/dev/null; fi
  done
}
cgroups $$
own=$found
cgroups 1
# Process 1 is then another container's. If cgroups don't tell it from ours, they tell nothing.
if [ -z "$own" ] || { [ "$1" = shared ] && [ "$found" = "$own" ]; }; then exit 1; fi
signal TERM
signal HUP
sleep 2
signal KILL
signal KILL
