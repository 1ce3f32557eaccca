"""What kind of filesystem a path is on."""

import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

Kind = Literal["network", "local", "memory", "unknown"]

_KINDS: dict[Kind, str] = {
    "network": r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|smbfs|panfs|wekafs|afs|gfs2|ocfs2|9p|dvs|virtiofs"
    r"|pvfs2|cvfs|url|fuse\.(ceph.*|sshfs|glusterfs|s3fs|gcsfuse|rclone|juicefs|daos|quobyte|slowfs)",
    "local": r"ext[234]|xfs|btrfs|zfs|f2fs|jfs|bcachefs|vfat|exfat|ntfs3|squashfs|erofs",
    "memory": r"tmpfs|ramfs|devtmpfs",
}
_CONTAINER_ROOTS = r"overlay|aufs|rootfs|fuse\.fuse-overlayfs"


class Mount(NamedTuple):
    point: str
    type: str
    options: str

    @property
    def may_be_shared(self) -> bool:
        """Whether other machines may see the same files. Only a known type rules that out."""
        if self.kind == "unknown":
            # Without a table of mounts, as outside Linux, no mount has a point.
            return bool(self.point) and not re.fullmatch(_CONTAINER_ROOTS, self.type)
        return self.kind == "network"

    @property
    def is_local(self) -> bool:
        """Whether it is known to be on a disk or in the memory of this machine."""
        return self.kind in ("local", "memory")

    @property
    def kind(self) -> Kind:
        return next((kind for kind, types in _KINDS.items() if re.fullmatch(types, self.type)), "unknown")


def mount_of(path: Path, table: Path = Path("/proc/self/mountinfo")) -> Mount:
    """The mount that holds a path. It touches no other mount, since a dead one would hang."""
    real = Path(os.path.realpath(path))
    found = Mount("", "unknown", "")
    # Looking inside the path makes an automounter mount it.
    os.access(f"{real}/.", os.F_OK)
    if not table.exists():
        return found
    for line in os.fsdecode(table.read_bytes()).split("\n")[:-1]:
        mounted, filesystem = (part.split(" ") for part in line.split(" - ", 1))
        point = re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), mounted[4])
        # Of two mounts on one point, the later covers the earlier.
        if real.is_relative_to(point) and len(point) >= len(found.point):
            found = Mount(point, filesystem[0], f"{mounted[5]},{filesystem[-1]}")
    return found
