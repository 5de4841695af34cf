/* The files of a jail. For jail.c. */
#pragma once

#include "vmm/jail.h"

#include <sys/mount.h>

#define JAIL_PROC_FLAGS (MS_NOSUID | MS_NODEV | MS_NOEXEC)
/* Processes alone, and none of the kernel's settings. */
#define JAIL_PROC_OPTIONS "subset=pid"

/* As jail_enter() describes, but `devices_fd` is borrowed. */
bool jail_root_enter(const JailNeeds *needs, const char *program, bool with_kvm, int devices_fd,
                     GError **error);
