/* What this host can run, as the server and `berth doctor` both see it. */
#pragma once

#include "core/config.h"
#include "vmm/vmm.h"

/* Finds the VMM and chooses its mode from the settings, the CPU, /dev/kvm and what earlier boots showed.
 * Starts no guest. Fails with PRECONDITION, naming the fix, if there is no usable VMM. */
VmmHost *host_choose_vmm(const Config *config, const Ctx *ctx, GError **error);
