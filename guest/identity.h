/* What tells one clone from another: the host name, the machine id, the boot id and the variables.
 *
 * The files that show them are mounted from a tmpfs and written through descriptors that stay open. So a new
 * identity touches no disk, and works when the disk is full. */
#pragma once

#include "util.h"
#include "wire/guest.h"

/* Also sets up /etc/resolv.conf. */
bool identity_init(Error *error);
/* Keeps the lines that others added to /etc/hosts. Not for two threads at once. */
bool identity_set(const GuestStart *start, Error *error);
