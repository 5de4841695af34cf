/* The guest's file systems. */
#pragma once

#include "util.h"

/* A small tmpfs of the agent's own, which stays writable when the disk is full. */
#define AGENT_DIR "/run/berth"
/* The read-only disk. It holds a directory named after the kernel's release. */
#define AGENT_MODULES_DIR AGENT_DIR "/modules"

/* Mounts /dev in the initramfs, and makes the console the standard streams. */
bool mounts_open_console(Error *error);
/* Makes the writable disk the root, grown to fill its device, and mounts all else beneath it. */
bool mounts_enter_root(Error *error);
