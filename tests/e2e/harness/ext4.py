"""Lists an ext4 image, or a directory, in one form, so that they can be compared. It shares no code with what
writes the images."""

import hashlib
import os
import stat
import struct
from dataclasses import dataclass, field

BLOCK, INODE, ROOT = 4096, 256, 2
EXTENTS_FLAG = 0x80000
XATTR_MAGIC = struct.pack("<I", 0xEA020000)
XATTR_PREFIXES = {1: "user.", 2: "system.posix_acl_access", 3: "system.posix_acl_default", 4: "trusted."}
XATTR_PREFIXES[6] = "security."
ACL_TAGS_WITH_ID = (2, 8)


@dataclass
class Item:
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    xattrs: dict
    size: int = 0  # of a regular file
    # Its blocks that are not all zeros, as a hash; a link's target; a device's numbers.
    contents: object = None
    names: list = field(default_factory=list)  # all of its hard links


def hash_blocks(blocks):
    total = hashlib.sha256()
    for number, block in blocks:
        if data := block.rstrip(b"\0"):
            total.update(b"%d %d " % (number, len(data)) + data)
    return total.hexdigest()


def acl_as_xattr(stored):
    value, at = struct.pack("<I", 2), 4
    while at < len(stored):
        size = 8 if stored[at] in ACL_TAGS_WITH_ID else 4
        value += stored[at : at + size].ljust(8, b"\xff")
        at += size
    return value


def parse_xattrs(area, at):
    while area[at : at + 4].strip(b"\0"):
        length, prefix, offset, _, size = struct.unpack_from("<BBHII", area, at)
        name, value = XATTR_PREFIXES[prefix] + area[at + 16 :][:length].decode(), area[offset:][:size]
        yield name, acl_as_xattr(value) if "posix_acl" in name else value
        at += 16 + (length + 3) // 4 * 4


class Disk:
    def __init__(self, path):
        self.path = path
        (self.group_inodes,) = struct.unpack("<I", self._read(1024 + 0x28, 4))

    def _read(self, offset, size):
        with self.path.open("rb", buffering=0) as image:
            return os.pread(image.fileno(), size, offset)

    def _inode(self, number):
        group, index = divmod(number - 1, self.group_inodes)
        (table,) = struct.unpack("<I", self._read(BLOCK + 64 * group + 8, 4))
        return self._read(table * BLOCK + index * INODE, INODE)

    def _blocks(self, node):
        count, _, depth = struct.unpack_from("<HHH", node, 2)
        for at in range(12, 12 + 12 * count, 12):
            if depth:
                yield from self._blocks(self._read(struct.unpack_from("<I", node, at + 4)[0] * BLOCK, BLOCK))
                continue
            logical, length, _, physical = struct.unpack_from("<IHHI", node, at)
            for step in range(length):
                yield logical + step, self._read((physical + step) * BLOCK, BLOCK)

    def _entries(self, number):
        for _, block in self._blocks(self._inode(number)[40:100]):
            at = 0
            while at < BLOCK:
                child, step, length = struct.unpack_from("<IHB", block, at)
                if child and (name := os.fsdecode(block[at + 8 : at + 8 + length])) not in (".", ".."):
                    yield name, child
                at += step

    def _item(self, number):
        inode = self._inode(number)
        mode, uid, size, _, _, seconds, _, gid, _, _, flags = struct.unpack_from("<HHIIIiIHHII", inode)
        xattr_block, size_high, uid_high, gid_high, extra = struct.unpack_from("<II8xHH12xI", inode, 104)
        xattrs = dict(parse_xattrs(inode[164:], 0)) if inode[160:164] == XATTR_MAGIC else {}
        if xattr_block:
            xattrs |= parse_xattrs(self._read(xattr_block * BLOCK, BLOCK), 32)
        mtime_ns = (seconds + ((extra & 3) << 32)) * 10**9 + (extra >> 2)
        item, inside = Item(mode, uid | uid_high << 16, gid | gid_high << 16, mtime_ns, xattrs), inode[40:100]
        if stat.S_ISREG(mode):
            item.size, item.contents = size | size_high << 32, hash_blocks(self._blocks(inside))
        elif stat.S_ISLNK(mode):
            target = next(self._blocks(inside))[1] if flags & EXTENTS_FLAG else inside
            item.contents = os.fsdecode(target[:size])
        elif stat.S_ISCHR(mode) or stat.S_ISBLK(mode):
            device = max(struct.unpack_from("<II", inside))
            item.contents = os.major(device), os.minor(device)
        return item

    def tree(self):
        """{path: Item}, without the root and lost+found."""
        items, found, pending = {}, {}, [("", ROOT)]
        for parent, directory in pending:
            for name, number in self._entries(directory):
                item = found[parent + name] = items[number] = items.get(number) or self._item(number)
                item.names = sorted([*item.names, parent + name])
                if stat.S_ISDIR(item.mode):
                    pending.append((f"{parent}{name}/", number))
        del found["lost+found"]
        return found


def hash_contents(data):
    return hash_blocks((at // BLOCK, data[at : at + BLOCK]) for at in range(0, len(data), BLOCK))


def directory_tree(root):
    """The same of a directory on the host."""
    items, found = {}, {}
    for parent, directories, files in os.walk(root):
        for path in (os.path.join(parent, name) for name in directories + files):
            status = os.lstat(path)
            names = os.listxattr(path, follow_symlinks=False)
            xattrs = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
            item = Item(status.st_mode, status.st_uid, status.st_gid, status.st_mtime_ns, xattrs)
            if stat.S_ISREG(item.mode):
                with open(path, "rb") as contents:
                    item.size, item.contents = status.st_size, hash_contents(contents.read())
            elif stat.S_ISLNK(item.mode):
                item.contents = os.readlink(path)
            elif stat.S_ISCHR(item.mode) or stat.S_ISBLK(item.mode):
                item.contents = os.major(status.st_rdev), os.minor(status.st_rdev)
            name = os.path.relpath(path, root)
            item = found[name] = items.setdefault(status.st_ino, item)
            item.names = sorted([*item.names, name])
    return found
