#include "wire/region.h"

#include <string.h>

void region_codec(Codec *codec, void *message)
{
    Region *region = message;
    if (!codec->writing)
        memset(region, 0, sizeof *region);

    uint16_t count = region->chunk_count;
    codec_u16(codec, &count);
    codec_require(codec, count <= REGION_PAGES);
    if (codec->failed)
        return;
    if (!codec->writing)
        region->chunk_count = count;
    codec_raw(codec, region->chunks, count * sizeof(Key));

    for (RegionPage *page = region->pages; page < region->pages + REGION_PAGES; page++) {
        codec_u8(codec, &page->kind);
        codec_require(codec, page->kind <= PAGE_STORED);
        if (page->kind != PAGE_STORED)
            continue;
        codec_u8(codec, &page->chunk);
        codec_u8(codec, &page->page);
        codec_require(codec, page->chunk < count && page->page < CHUNK_PAGES);
    }
}

static uint8_t region_add_chunk(Region *region, const Key *chunk)
{
    /* Neighbouring pages tend to share a chunk, so look at the latest first. */
    for (size_t i = region->chunk_count; i-- > 0;)
        if (memcmp(&region->chunks[i], chunk, sizeof *chunk) == 0)
            return (uint8_t)i;
    g_assert(region->chunk_count < REGION_PAGES);
    region->chunks[region->chunk_count] = *chunk;
    return (uint8_t)region->chunk_count++;
}

void region_overlay(Region *region, const Region *below)
{
    Region merged = { 0 };
    for (size_t i = 0; i < REGION_PAGES; i++) {
        const Region *source = region->pages[i].kind == PAGE_ABSENT ? below : region;
        RegionPage page = source->pages[i];
        if (page.kind == PAGE_STORED)
            page.chunk = region_add_chunk(&merged, &source->chunks[page.chunk]);
        merged.pages[i] = page;
    }
    *region = merged;
}
