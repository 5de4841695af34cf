/* What the protocols that serve a disk to a VMM have in common. */
#pragma once

#include "vmm/disk.h"

/* The longest read or write. Each protocol tells its peer. */
#define DISK_PAYLOAD_MAX_BYTES (1024 * 1024UL)
/* With room for a header. */
#define DISK_BUFFER_BYTES (DISK_PAYLOAD_MAX_BYTES + 4096)

typedef struct {
    const Ctx *ctx;
    int fd; /* non-blocking */
    VmmDisk disk;
    uint8_t *buffer;
    bool has_logged;
} DiskServer;

/* Serves requests until it fails, which it does with CLOSED once the peer has left. */
typedef void DiskProtocol(DiskServer *server, GError **error);

/* True once the peer has left. Neither of these closes the descriptor. */
bool disk_serve(const Ctx *ctx, int fd, const VmmDisk *disk, DiskProtocol *protocol, GError **error);
/* The same on a new thread, whose failure breaks the disk. */
bool disk_serve_in_background(int fd, const VmmDisk *disk, DiskProtocol *protocol, GError **error);

/* Waits for the next request. In a lull the buffer's pages go back to the host, and its contents are lost. */
bool disk_server_wait(DiskServer *server, GError **error);
/* Sets `status` to 0, or to what to tell the peer: EINVAL, EPERM, ENOSPC or EIO. False if the Ctx has ended.
 */
bool disk_server_carry_out(DiskServer *server, const VmmDiskRequest *request, int *status, GError **error);
