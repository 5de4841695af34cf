/* A region that is accepted has no index out of bounds, even after an overlay. */
#include "record.h"
#include "wire/region.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Region below, region = { .pages = { { PAGE_STORED } }, .chunk_count = 1 };
    if (!decode_exactly(&region_record, data, size, &below))
        return 0;
    region_overlay(&region, &below);
    for (const RegionPage *page = region.pages; page < region.pages + REGION_PAGES; page++)
        g_assert(page->kind < PAGE_STORED ||
                 (page->kind == PAGE_STORED && page->chunk < region.chunk_count && page->page < CHUNK_PAGES));
    return 0;
}
