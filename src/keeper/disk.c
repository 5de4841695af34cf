#include "keeper/disk.h"

static bool carry_out(void *map, const Ctx *ctx, const VmmDiskRequest *request, GError **error)
{
    if (request->action == VMM_DISK_READ)
        return block_map_read(map, ctx, request->offset, request->buffer, request->size, error);
    if (request->action == VMM_DISK_WRITE)
        return block_map_write(map, ctx, request->offset, request->buffer, request->size, error);
    return block_map_zero(map, ctx, request->offset, request->size, error);
}

VmmDisk disk_of_block_map(BlockMap *map, bool read_only, Latch *broken)
{
    return (VmmDisk){ block_map_size(map), read_only, carry_out, map, broken };
}
