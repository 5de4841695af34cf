/* A block map, as a VMM is given it. */
#pragma once

#include "keeper/block_map.h"
#include "vmm/disk.h"

/* Borrows the map and the latch. */
VmmDisk disk_of_block_map(BlockMap *map, bool read_only, Latch *broken);
