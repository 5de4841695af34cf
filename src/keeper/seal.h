/* What is left to a keeper once its VMM has started. */
#pragma once

#include "vmm/jail.h"

/* First of all, while the process has one thread. Notes what the server gave it, and rules out core dumps and
 * gaining privileges. */
bool keeper_begin_confinement(GError **error);
/* The descriptor for jail_enter(). */
int keeper_take_devices(void);

/* Takes all capabilities from all threads, and leaves them an allow-list by which they can open no file, and
 * no socket but TCP, UDP and routing ones. */
bool keeper_seal(const Jail *jail, GError **error);
