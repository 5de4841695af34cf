/* A guest's disk as a VMM's driver is given it. The driver chooses how its VMM reaches it. */
#pragma once

#include "base/ctx.h"

typedef enum {
    VMM_DISK_READ,
    VMM_DISK_WRITE,
    VMM_DISK_ZERO, /* also serves as a discard */
} VmmDiskAction;

/* The range is the guest's, and may lie anywhere. */
typedef struct {
    VmmDiskAction action;
    uint64_t offset, size;
    void *buffer; /* to read into or to write from */
} VmmDiskRequest;

/* Fails with INVALID for a range outside the disk. It may block for as long as it must. */
typedef bool VmmDiskFunc(void *data, const Ctx *ctx, const VmmDiskRequest *request, GError **error);

/* There is no flush: the disk ends with this process, whatever the host's disk holds. */
typedef struct {
    uint64_t size_bytes;
    bool read_only;
    VmmDiskFunc *carry_out; /* called on a thread of the disk's own, for as long as the process lasts */
    void *data;
    Latch *broken; /* fired, with the cause, if the disk can no longer be served */
} VmmDisk;
