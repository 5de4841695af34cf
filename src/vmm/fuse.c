/* The kernel's protocol is spoken directly: one file needs five of its requests, and libfuse would be loaded
 * by every keeper. The kernel frames them, so only their ranges are the VMM's. */
#include "vmm/fuse.h"

#include "base/cleanup.h"
#include "base/io.h"
#include "vmm/disk_server.h"

#include <fcntl.h>
#include <linux/fuse.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define MINOR_VERSION 31
#define PAGE_BYTES 4096
#define SECTOR_BYTES 512

typedef struct {
    struct fuse_in_header header;
    union {
        struct fuse_read_in read;
        struct fuse_write_in write;
    };
    uint8_t payload[];
} Request;

static bool reply(DiskServer *server, uint64_t unique, int status, const void *body, size_t size,
                  GError **error)
{
    size = status == 0 ? size : 0;
    struct fuse_out_header header = { (uint32_t)(sizeof header + size), -status, unique };
    struct iovec parts[] = { { &header, sizeof header }, { (void *)body, size } };
    /* These say that nobody waits for it any more. The next read tells whether that is for good. */
    return writev(server->fd, parts, G_N_ELEMENTS(parts)) >= 0 || errno == ENOENT || errno == EBADF ||
           fail_errno(error, "cannot answer FUSE");
}

static bool answer_init(DiskServer *server, uint64_t unique, GError **error)
{
    struct fuse_init_out out = {
        .major = FUSE_KERNEL_VERSION,
        .minor = MINOR_VERSION,
        .flags = FUSE_BIG_WRITES | FUSE_MAX_PAGES,
        .max_write = DISK_PAYLOAD_MAX_BYTES,
        .max_pages = DISK_PAYLOAD_MAX_BYTES / PAGE_BYTES,
    };
    return reply(server, unique, 0, &out, sizeof out, error);
}

static bool answer_getattr(DiskServer *server, uint64_t unique, GError **error)
{
    struct fuse_attr_out out = {
        .attr_valid = INT32_MAX,
        .attr = {
            .ino = FUSE_ROOT_ID,
            .size = server->disk.size_bytes,
            .blocks = server->disk.size_bytes / SECTOR_BYTES,
            .mode = S_IFREG | (server->disk.read_only ? 0444 : 0666),
            .nlink = 1,
            .uid = geteuid(),
            .gid = getegid(),
        },
    };
    return reply(server, unique, 0, &out, sizeof out, error);
}

/* The data goes over the request. */
static bool answer_read(DiskServer *server, uint64_t unique, struct fuse_read_in in, GError **error)
{
    uint64_t offset = MIN(in.offset, server->disk.size_bytes);
    VmmDiskRequest work = { VMM_DISK_READ, offset, MIN(in.size, server->disk.size_bytes - offset),
                            server->buffer };
    int status;
    return disk_server_carry_out(server, &work, &status, error) &&
           reply(server, unique, status, work.buffer, work.size, error);
}

static bool answer_write(DiskServer *server, Request *request, GError **error)
{
    VmmDiskRequest work = { VMM_DISK_WRITE, request->write.offset, request->write.size, request->payload };
    struct fuse_write_out out = { .size = request->write.size };
    int status;
    return disk_server_carry_out(server, &work, &status, error) &&
           reply(server, request->header.unique, status, &out, sizeof out, error);
}

static bool answer(DiskServer *server, Request *request, GError **error)
{
    static const struct fuse_open_out opened = { .open_flags = FOPEN_DIRECT_IO };
    uint64_t unique = request->header.unique;
    switch (request->header.opcode) {
    case FUSE_INIT:
        return answer_init(server, unique, error);
    case FUSE_GETATTR:
        return answer_getattr(server, unique, error);
    case FUSE_OPEN:
        return reply(server, unique, 0, &opened, sizeof opened, error);
    case FUSE_READ:
        return answer_read(server, unique, request->read, error);
    case FUSE_WRITE:
        return answer_write(server, request, error);
    case FUSE_FORGET:
    case FUSE_BATCH_FORGET:
    case FUSE_INTERRUPT:
        return true;
    default: /* The kernel takes this for the success of a flush or a sync, and sends no more of them. */
        return reply(server, unique, ENOSYS, NULL, 0, error);
    }
}

static bool serve_request(DiskServer *server, GError **error)
{
    if (!disk_server_wait(server, error))
        return false;
    ssize_t got = read(server->fd, server->buffer, DISK_BUFFER_BYTES);
    if (got > 0)
        return answer(server, (Request *)server->buffer, error);
    if (got == 0 || errno == ENODEV || errno == ECONNABORTED)
        return fail(error, BERTH_ERROR_CLOSED, "the disk's file has gone");
    return errno == EAGAIN || errno == EINTR || fail_errno(error, "cannot read from FUSE");
}

static void fuse_protocol(DiskServer *server, GError **error)
{
    while (serve_request(server, error))
        continue;
}

static bool set_option(int filesystem, const char *name, const char *format, unsigned long value)
{
    char text[24];
    g_snprintf(text, sizeof text, format, value);
    return fsconfig(filesystem, FSCONFIG_SET_STRING, name, text, 0) == 0;
}

static int mount_nowhere(int device_fd, bool read_only)
{
    auto_fd int fs = fsopen("fuse", FSOPEN_CLOEXEC);
    if (fs < 0 || !set_option(fs, "fd", "%lu", (unsigned long)device_fd) ||
        !set_option(fs, "rootmode", "%lo", S_IFREG) || !set_option(fs, "user_id", "%lu", geteuid()) ||
        !set_option(fs, "group_id", "%lu", getegid()) ||
        !set_option(fs, "max_read", "%lu", DISK_PAYLOAD_MAX_BYTES) ||
        fsconfig(fs, FSCONFIG_SET_FLAG, "allow_other", NULL, 0) < 0 ||
        fsconfig(fs, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
        return -1;
    return fsmount(fs, FSMOUNT_CLOEXEC,
                   MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | MOUNT_ATTR_NOEXEC |
                       (read_only ? MOUNT_ATTR_RDONLY : 0));
}

int fuse_start(int device_fd, const VmmDisk *disk, GError **error)
{
    auto_fd int path_fd = mount_nowhere(device_fd, disk->read_only);
    if (path_fd < 0) {
        fail_errno(error, "cannot mount the disk with FUSE");
        return -1;
    }
    return disk_serve_in_background(device_fd, disk, fuse_protocol, error) ? g_steal_fd(&path_fd) : -1;
}

/* The kernel aborts the connection when the device is closed. The serving thread may yet use its number. */
void fuse_abort(int device_fd, int null_fd)
{
    dup3(null_fd, device_fd, O_CLOEXEC);
}
