/* Holds a sandbox to the limits that no cgroup enforces on this host. It lasts as long as the process. */
#pragma once

#include "keeper/protocol.h"

/* Before the keeper gives up its privileges. Fires `broken` if the memory limit is passed. */
bool governor_start(Vmm *vmm, const KeeperLimits *limits, Latch *broken, GError **error);
