/* The ELF kernel that an x86 bzImage holds compressed, for a VMM that cannot boot the bzImage itself. */
#pragma once

#include "base/error.h"

#define BZIMAGE_MAX_BYTES (128 * 1024 * 1024UL)
#define VMLINUX_MAX_BYTES (512 * 1024 * 1024UL)

/* A new file in memory, or -1. Fails with CORRUPT, or TOO_LARGE. */
int vmlinux_extract(GBytes *bzimage, GError **error);
