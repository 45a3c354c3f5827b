#!/bin/sh
# Runs a command on the first of two hosts, which are network namespaces joined by one link.
# Start it under `unshare -rmnpf --kill-child --mount-proc`: then nothing outside is touched or
# reachable, and nothing outlasts the command. mpirun also calls it in place of ssh.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ "$1" = 10.77.0.2 ]; then
    shift
    exec ip netns exec second unshare --uts sh -c "hostname second; $*"
fi

mount -t tmpfs none /run
ip netns add second
ip link add wire type veth peer name wire netns second
ip address add 10.77.0.1/24 dev wire
ip -n second address add 10.77.0.2/24 dev wire
for device in lo wire; do
    ip link set "$device" up
    ip -n second link set "$device" up
done
# Process numbers start again in here, and Open MPI names its files after them.
mount -t tmpfs none /dev/shm
export OMPI_MCA_orte_tmpdir_base=/run OMPI_MCA_plm_rsh_agent="$0"
"$@"
