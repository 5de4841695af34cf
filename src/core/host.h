/* What this host can run, as the server and `berth doctor` both see it. */
#pragma once

#include "core/config.h"
#include "vmm/vmm.h"

/* Finds the VMM and chooses its mode from the settings, the CPU, /dev/kvm and what earlier boots showed.
 * Starts no guest. Fails with PRECONDITION, naming the fix, if there is no usable VMM. */
VmmHost *host_choose_vmm(const Config *config, const Ctx *ctx, GError **error);
/* Records whether a guest ran on KVM, until the host's kernel, its CPU or the VMM changes. */
void host_remember_kvm(const Config *config, const VmmHost *host, bool works);

typedef struct {
    uint64_t total_mib;     /* the machine's, or our cgroup's limit if that is less */
    uint64_t available_mib; /* what could be had now without swapping */
} HostMemory;

HostMemory host_memory(void);
