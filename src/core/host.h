/* What this host can run, as the server and `berth doctor` both see it. */
#pragma once

#include "core/config.h"
#include "vmm/vmm.h"

/* The best of the modes that vmm_host_find() gives, short of those in which an earlier boot failed. Starts no
 * guest. Fails with PRECONDITION, naming the fix, if there is none. */
VmmHost *host_choose_vmm(const Config *config, const Ctx *ctx, GError **error);

/* Boots a guest in this mode. Gives NULL on failure. */
typedef void *HostTrialFunc(const VmmHost *host, void *data, GError **error);
/* Gives what `trial` does: in the mode that was chosen or, if that is unproven and its guest hangs or ends,
 * in the best weaker one that works. Only then is a mode blamed. The verdicts are remembered until the host's
 * kernel, its CPU or the VMM changes. */
void *host_try_modes(const Config *config, const VmmHost *found, HostTrialFunc *trial, void *data,
                     GError **error);

typedef struct {
    uint64_t total_mib;     /* the machine's, or our cgroup's limit if that is less */
    uint64_t available_mib; /* what could be had now without swapping */
} HostMemory;

HostMemory host_memory(void);
