/* What runs guests on this host. */
#pragma once

#include "base/ctx.h"

typedef struct {
    char *name;    /* "qemu" */
    char *program; /* an absolute path */
    char *version;
    bool accelerated;
    bool unproven;   /* KVM looks usable, but no guest has yet been seen to run on it here */
    char *mode_note; /* why this mode was chosen, and how to get a better one */
} VmmHost;

void vmm_host_free(VmmHost *host);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(VmmHost, vmm_host_free)
