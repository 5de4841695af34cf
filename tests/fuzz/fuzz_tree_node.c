/* A node that is accepted is of a real level, and counts no more pages than fit beneath it. */
#include "record.h"
#include "store/node.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Node node;
    if (!decode_exactly(&node_record, data, size, &node))
        return 0;
    g_assert(node.level >= 1 && node.level <= ROOT_LEVEL);
    for (size_t i = 0; i < NODE_BRANCHES; i++)
        g_assert(node.branches[i].stored_pages <= level_bytes(node.level - 1U) / PAGE_BYTES);
    return 0;
}
