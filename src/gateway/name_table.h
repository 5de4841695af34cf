/* The addresses of 198.19.0.0/16 that stand for names inside a guest. An address only says which name a
 * connection is for. Addresses are IPv4 in host order. One thread at a time.
 *
 * Names that the policy allows and names that it does not are forgotten separately, the longest unused first,
 * so no number of the second kind pushes out one of the first. */
#pragma once

#include "gateway/name.h"

/* A name counts as its length and NAME_TABLE_OVERHEAD_BYTES. */
#define NAME_TABLE_ALLOWED_BYTES (640 * 1024UL)
#define NAME_TABLE_OTHER_BYTES (128 * 1024UL)
#define NAME_TABLE_OVERHEAD_BYTES 48

typedef struct NameTable NameTable;

NameTable *name_table_new(void);
void name_table_free(NameTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(NameTable, name_table_free)

bool name_table_spans(uint32_t address);
/* The address that the name has, or a new one. It counts as a use. */
uint32_t name_table_assign(NameTable *table, const HostName *name, bool allowed);
bool name_table_find(const NameTable *table, uint32_t address, HostName *name);

GBytes *name_table_encode(const NameTable *table);
/* No bytes are an empty table. Fails with CORRUPT. */
NameTable *name_table_decode(const void *data, size_t size, GError **error);
