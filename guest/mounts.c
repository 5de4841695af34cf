#include "mounts.h"

#include "paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define EXT4_IOC_RESIZE_FS _IOW('f', 16, uint64_t)
#define EXT4_BLOCK_COUNT_OFFSET (1024 + 4)
#define NO_PROGRAMS (MS_NOSUID | MS_NODEV | MS_NOEXEC)

typedef struct {
    const char *source, *target, *type;
    unsigned long flags;
    const char *options;
} Mount;

static const Mount DEV = { "devtmpfs", "/dev", "devtmpfs", MS_NOSUID, "mode=755" };

/* /run stays on the disk, as in a container, since images and their builds keep directories there. */
static const Mount SYSTEM_MOUNTS[] = {
    { "proc", "/proc", "proc", NO_PROGRAMS },
    { "sysfs", "/sys", "sysfs", NO_PROGRAMS },
    { "cgroup2", "/sys/fs/cgroup", "cgroup2", NO_PROGRAMS },
    { "devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC, "gid=5,mode=620,ptmxmode=666" },
    { "tmpfs", "/dev/shm", "tmpfs", MS_NOSUID | MS_NODEV, "mode=1777" },
    { "mqueue", "/dev/mqueue", "mqueue", NO_PROGRAMS },
    { "tmpfs", AGENT_DIR, "tmpfs", NO_PROGRAMS, "mode=755,size=2m" },
    /* A user namespace may mount a /proc only if one is in full view, and boot_id is covered in ours. */
    { "proc", AGENT_DIR "/proc", "proc", NO_PROGRAMS },
};

static const struct {
    const char *path, *target;
} DEV_LINKS[] = {
    { "/dev/fd", "/proc/self/fd" },
    { "/dev/stdin", "/proc/self/fd/0" },
    { "/dev/stdout", "/proc/self/fd/1" },
    { "/dev/stderr", "/proc/self/fd/2" },
};

static bool mount_one(const Mount *wanted, Error *error)
{
    if (!make_directories(wanted->target, 0, 0) ||
        mount(wanted->source, wanted->target, wanted->type, wanted->flags, wanted->options) < 0)
        return fail_errno(error, "cannot mount %s on %s", wanted->source, wanted->target);
    return true;
}

bool mounts_open_console(Error *error)
{
    if (!mount_one(&DEV, error))
        return false;
    int fd = open("/dev/console", O_RDWR | O_NOCTTY);
    if (fd < 0)
        return fail_errno(error, "cannot open the console");
    for (int stream = 0; stream <= STDERR_FILENO; stream++)
        dup2(fd, stream);
    if (fd > STDERR_FILENO)
        close(fd);
    return true;
}

/* VMMs differ in the order of their disks. */
static const char *find_disk(bool read_only, Error *error)
{
    static const char *const disks[] = { "/dev/vda", "/dev/vdb" };
    for (size_t i = 0; i < COUNT_OF(disks); i++) {
        auto_close int fd = open(disks[i], O_RDONLY | O_CLOEXEC);
        int flag = 0;
        if (fd >= 0 && ioctl(fd, BLKROGET, &flag) == 0 && (flag != 0) == read_only)
            return disks[i];
    }
    error_set(error, ENODEV, "the machine has no %s virtio disk", read_only ? "read-only" : "writable");
    return NULL;
}

static bool grow_root(const char *disk, Error *error)
{
    auto_close int disk_fd = open(disk, O_RDONLY | O_CLOEXEC);
    auto_close int root_fd = open("/", O_RDONLY | O_CLOEXEC);
    uint64_t disk_bytes = 0;
    uint32_t blocks = 0;
    struct statvfs root;
    if (disk_fd < 0 || root_fd < 0 || ioctl(disk_fd, BLKGETSIZE64, &disk_bytes) < 0 ||
        pread(disk_fd, &blocks, sizeof blocks, EXT4_BLOCK_COUNT_OFFSET) < 0 || fstatvfs(root_fd, &root) < 0)
        return fail_errno(error, "cannot measure %s", disk);
    uint64_t wanted = disk_bytes / root.f_bsize;
    if (wanted > le32toh(blocks) && ioctl(root_fd, EXT4_IOC_RESIZE_FS, &wanted) < 0)
        return fail_errno(error, "cannot grow the root file system to %lu MiB", disk_bytes / MIB);
    return true;
}

/* An image may have anything at these names, or nothing. A link could lead one mount to hide another. */
static bool make_own_directories(Error *error)
{
    static const char *const paths[] = { "/dev", "/proc", "/sys", "/run", AGENT_DIR, "/etc" };
    for (size_t i = 0; i < COUNT_OF(paths); i++) {
        struct stat status;
        bool may_be_link = strcmp(paths[i], "/etc") == 0;
        if ((may_be_link ? stat : lstat)(paths[i], &status) == 0 && S_ISDIR(status.st_mode))
            continue;
        unlink(paths[i]);
        if (mkdir(paths[i], 0755) < 0)
            return fail_errno(error, "cannot make %s", paths[i]);
    }
    return true;
}

static bool populate(Error *error)
{
    for (size_t i = 0; i < COUNT_OF(SYSTEM_MOUNTS); i++)
        if (!mount_one(&SYSTEM_MOUNTS[i], error))
            return false;
    for (size_t i = 0; i < COUNT_OF(DEV_LINKS); i++)
        if (symlink(DEV_LINKS[i].target, DEV_LINKS[i].path) < 0)
            return fail_errno(error, "cannot make %s", DEV_LINKS[i].path);
    /* An image need not have these, and one that cannot be made is no reason not to boot. */
    mkdir("/tmp", 01777);
    mkdir("/run/lock", 01777);
    return true;
}

bool mounts_enter_root(Error *error)
{
    const char *root_disk = find_disk(false, error);
    const char *modules_disk = root_disk ? find_disk(true, error) : NULL;
    if (!modules_disk ||
        !mount_one(&(Mount){ root_disk, "/root", "ext4", MS_NOATIME, "noinit_itable,discard" }, error))
        return false;
    if (chdir("/root") < 0 || mount(".", "/", NULL, MS_MOVE, NULL) < 0 || chroot(".") < 0 || chdir("/") < 0)
        return fail_errno(error, "cannot enter the root file system");
    return make_own_directories(error) && mount_one(&DEV, error) && grow_root(root_disk, error) &&
           populate(error) &&
           mount_one(&(Mount){ modules_disk, AGENT_MODULES_DIR, "ext4", MS_RDONLY | NO_PROGRAMS }, error);
}
