# A real Slurm, a real NFS client and server, and FUSE, for tests/tools.
cluster_packages=(
    slurmctld slurmd slurm-client munge
    user-mode-linux nfs-kernel-server nfs-common kmod e2fsprogs
    iproute2 fuse3
)
if ! dpkg --status "${cluster_packages[@]}" >/dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${cluster_packages[@]}" >/dev/null
fi
add_packages --requirement pyproject.toml --extra benchmarks # for slowfs
