/* The cgroup of one keeper and its VMM, as the server makes and removes it. Safe from any thread. */
#pragma once

#include "base/spawn.h"
#include "keeper/cgroup_homes.h"
#include "keeper/protocol.h"

/* Makes it in each home, with the limits that it can enforce there, and takes those out of `limits`: the rest
 * are for the keeper. `vcpus` is its weight among others. Clear `entry` also after a failure. */
bool cgroup_create(const CgroupHomes *homes, const char *name, uint32_t vcpus, KeeperLimits *limits,
                   CgroupEntry *entry, GError **error);
/* Once its processes have gone. Repeatable. */
void cgroup_remove(const CgroupHomes *homes, const char *name);
/* Removes those that are empty, and whose servers therefore died. */
void cgroups_sweep(const CgroupHomes *homes);
