#!/bin/sh
# Makes test hosts on this machine: network namespaces that share a switch and nothing else.
#
#   hosts.sh COUNT MBIT COMMAND...   runs COMMAND on the switch, beside the hosts 10.78.0.1 and up
#   hosts.sh on ADDRESS LINE...      from there, runs a shell line on one of them, as ssh would
#
# Each link carries MBIT Mbit/s each way. Host N is the namespace hostN, its end of the link is eth0,
# and the switch's end is portN. Open MPI's mpirun is set up to reach the hosts. Nothing outside is
# changed or can be reached, and nothing outlasts COMMAND.
set -eu
PATH=$PATH:/usr/sbin:/sbin
self=$(realpath "$0")
subnet=10.78.0
switch=254

address_of() { echo "$subnet.$1"; }
mac_of() { printf '02:00:00:00:00:%02x\n' "$1"; }

# The kernel keeps some 1,000 learnt neighbours for all namespaces together, which 32 hosts exceed.
neighbours_of() {
    for other in $hosts $switch; do
        [ "$other" = "$1" ] ||
            printf 'neighbour add %s.%d lladdr 02:00:00:00:00:%02x dev %s nud permanent\n' \
                $subnet "$other" "$other" "$2"
    done
}

# Without an IPv6 address an idle link is silent, so its counters hold only the command's traffic.
bring_up() {
    cat <<END
link set lo up
link set $2 address $(mac_of "$1") addrgenmode none
address add $(address_of "$1")/24 dev $2
link set $2 up
$(neighbours_of "$1" "$2")
END
}

add_host() {
    ip -batch - <<END
netns add host$1
link add port$1 mtu 9000 type veth peer name eth0 mtu 9000 netns host$1
link set port$1 master switch addrgenmode none
link set port$1 up
END
    bring_up "$1" eth0 | ip -netns "host$1" -batch -
    # The queue is deep enough that no packet is dropped.
    shape="root tbf rate ${mbit}mbit burst 256kb limit 30mb"
    tc qdisc add dev "port$1" $shape
    tc -netns "host$1" qdisc add dev eth0 $shape
}

case ${1-} in
on)
    name=host${2##*.}
    shift 2
    exec ip netns exec "$name" unshare --uts sh -c "hostname $name && { $*; }"
    ;;
inside)
    [ $$ = 1 ] || { echo "$0: 'inside' is for the script's own use" >&2 && exit 2; }
    hosts=$(seq "$2") mbit=$3
    shift 3
    # Process numbers start again in here, and Open MPI names its files after them.
    mount -t tmpfs none /run
    mount -t tmpfs none /dev/shm
    ip link add switch type bridge mcast_snooping 0
    bring_up $switch switch | ip -batch -
    for host in $hosts; do add_host "$host"; done
    export OMPI_MCA_plm_rsh_agent="$self on" OMPI_MCA_plm_rsh_no_tree_spawn=1
    export OMPI_MCA_orte_tmpdir_base=/run OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export PRTE_MCA_plm_ssh_agent="$self on" PRTE_MCA_plm_ssh_no_tree_spawn=1 # Open MPI 5's names
    export PRTE_MCA_prte_tmpdir_base=/run
    export OMPI_MCA_mpi_yield_when_idle=1 # it can't know that the hosts share their cores
    "$@"
    ;;
*)
    if ! { [ $# -ge 3 ] && [ "$1" -ge 1 ] && [ "$1" -lt $switch ] && [ "$2" -ge 1 ]; }; then
        echo "usage: $0 COUNT MBIT COMMAND..., with fewer than $switch hosts" >&2
        exit 2
    fi
    exec unshare --map-root-user --mount --net --pid --fork --kill-child --mount-proc \
        "$self" inside "$@"
    ;;
esac
