/* What a VMM's driver provides, for the files of src/vmm alone. */
#pragma once

#include "base/spawn.h"
#include "vmm/memory.h"

typedef struct VmmDriver VmmDriver;

/* A driver's own struct starts with this. */
struct Vmm {
    const VmmDriver *driver;
    Child process;
    GuestMemory memory; /* has no parts until the driver adds them */
    int usage_fd;
};

struct VmmDriver {
    const char *name;
    size_t instance_bytes;
    JailNeeds jail;

    /* Sets the program and the version. `path` is NULL to search. Fails with PRECONDITION. */
    bool (*find)(VmmHost *host, const char *path, const Ctx *ctx, GError **error);
    /* After this the keeper is sealed, and can open nothing more. It must have heard from the program: for a
     * moment after jail_spawn() the child's pagemap is still that of our own memory. */
    bool (*start)(Vmm *vmm, const VmmSpec *spec, const Ctx *ctx, GError **error);
    /* Frees a VMM that has been killed from any wait that it could not leave. May overlap other calls. NULL
     * if it has none. */
    void (*let_go)(const Vmm *vmm);
    /* Also called after a start that failed. */
    void (*clear)(Vmm *vmm);
    bool (*restore)(Vmm *vmm, const Ctx *ctx, GBytes *state, VmmFillFunc *fill, void *data, GError **error);
    GBytes *(*save_state)(Vmm *vmm, const Ctx *ctx, GError **error);
    bool (*set_running)(Vmm *vmm, const Ctx *ctx, bool running, GError **error);
    /* Adds the memory's parts. NULL in a driver that learns them as the guest starts. */
    bool (*find_memory)(Vmm *vmm, const Ctx *ctx, GError **error);
};

extern const VmmDriver firecracker_driver, qemu_driver;

/* The guest kernel's command line. `reboot` is the kernel's word for the way to reset that ends this VMM. */
char *vmm_kernel_arguments(const VmmShape *shape, const char *reboot);
