/* A guest's memory, reached through its VMM's address space. */
#pragma once

#include "vmm/vmm.h"

#include <sys/types.h>

typedef struct {
    pid_t pid;
    uint64_t address;
    uint64_t size_bytes;
} GuestMemory;

bool guest_memory_read_dirty(const GuestMemory *memory, VmmPagesFunc *func, void *data, GError **error);
bool guest_memory_count_dirty(const GuestMemory *memory, uint64_t *count, GError **error);
/* At most 1 GiB. */
bool guest_memory_write(const GuestMemory *memory, uint64_t offset, const void *data, size_t size,
                        GError **error);
