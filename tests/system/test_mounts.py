from pathlib import Path

import pytest

from reshape_store.system.mounts import mount_of


@pytest.mark.parametrize(
    ("path", "type", "kind"),
    [
        ("/elsewhere", "ext4", "local"),
        ("/my data/x", "nfs4", "network"),
        ("/my database", "ext4", "local"),
        ("/my data/ram/x", "tmpfs", "memory"),
        ("/odd", "fuse.other", "unknown"),
    ],
)
def test_the_deepest_and_latest_mount_wins(tmp_path, path, type, kind):
    table = tmp_path / "mountinfo"
    table.write_text(
        "1 0 8:1 / / rw - ext4 /dev/sda1 rw\n"
        "2 1 0:30 / /my\\040data rw shared:1 - autofs systemd-1 rw\n"
        "3 2 0:31 / /my\\040data rw shared:2 - nfs4 server:/export rw,vers=4.2\n"
        "4 3 0:32 / /my\\040data/ram rw - tmpfs tmpfs rw\n"
        "5 1 0:33 / /odd rw - fuse.other other rw\n"
    )
    mount = mount_of(Path(path), table)
    assert (mount.type, mount.kind) == (type, kind)
