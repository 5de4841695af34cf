/* Memory and disks are stored as pages, and described a region at a time. */
#pragma once

#include "wire/chunk.h"
#include "wire/codec.h"

#define PAGE_BYTES 4096UL
#define CHUNK_PAGES (CHUNK_MAX_BYTES / PAGE_BYTES)
#define REGION_PAGES 256UL
#define REGION_BYTES (REGION_PAGES * PAGE_BYTES)

typedef enum {
    PAGE_ABSENT, /* whatever lies below shows through */
    PAGE_ZERO,
    PAGE_STORED,
} PageKind;

typedef struct {
    uint8_t kind;
    uint8_t chunk; /* if STORED: an index into the region's chunks, */
    uint8_t page;  /* and which page of that chunk it is */
} RegionPage;

/* All zeros is a region with every page absent. */
typedef struct {
    RegionPage pages[REGION_PAGES];
    uint16_t chunk_count;
    Key chunks[REGION_PAGES];
} Region;

/* Reading checks every index, but not that a chunk is long enough for its pages. */
CodecFunc region_codec;

/* Fills the pages that `region` lacks from the one below it. It then lists only the chunks that it uses. */
void region_overlay(Region *region, const Region *below);
