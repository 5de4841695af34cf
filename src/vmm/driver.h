/* What a VMM's driver provides, for the files of src/vmm alone. */
#pragma once

#include "base/spawn.h"
#include "vmm/vmm.h"

typedef struct VmmDriver VmmDriver;

/* A driver's own struct starts with this. */
struct Vmm {
    const VmmDriver *driver;
    Child process;
    uint64_t memory_bytes;
    uint64_t memory_address; /* 0 until it is needed */
};

struct VmmDriver {
    const char *name;
    size_t instance_bytes;
    /* Directories under the program's prefix that it reads, beyond its libraries. Ends with NULL. */
    const char *const *data_dirs;

    bool (*find)(VmmHost *host, const char *path, const Ctx *ctx, GError **error);
    bool (*start)(Vmm *vmm, const VmmSpec *spec, const Ctx *ctx, GError **error);
    /* Also called after a start that failed. */
    void (*clear)(Vmm *vmm);
    bool (*load_state)(Vmm *vmm, const Ctx *ctx, GBytes *state, GError **error);
    GBytes *(*save_state)(Vmm *vmm, const Ctx *ctx, GError **error);
    bool (*set_running)(Vmm *vmm, const Ctx *ctx, bool running, GError **error);
    /* Where the memory image lies in the VMM's address space. */
    bool (*memory_address)(Vmm *vmm, const Ctx *ctx, uint64_t *address, GError **error);
};

extern const VmmDriver qemu_driver;

/* The guest kernel's command line. */
char *vmm_kernel_arguments(const VmmShape *shape);
