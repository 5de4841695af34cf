#include "gateway/name_table.h"

#include "wire/codec.h"

#include <stdlib.h>
#include <string.h>

#define FORMAT_VERSION 1
#define NETWORK 0xc6130000U

typedef struct {
    GList link; /* in its shelf */
    uint16_t number;
    bool allowed;
    char name[];
} Entry;

typedef struct {
    GQueue entries; /* the longest unused first */
    size_t bytes;
} Shelf;

struct NameTable {
    GHashTable *by_name, *by_number;
    Shelf shelves[2]; /* by `allowed` */
    /* Numbers are handed out in a circle, so that one which a guest may still hold is reused late. */
    uint16_t last_number;
};

static const size_t budgets[2] = { NAME_TABLE_OTHER_BYTES, NAME_TABLE_ALLOWED_BYTES };

NameTable *name_table_new(void)
{
    NameTable *table = g_new0(NameTable, 1);
    table->by_name = g_hash_table_new(g_str_hash, g_str_equal);
    table->by_number = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    return table;
}

void name_table_free(NameTable *table)
{
    g_hash_table_unref(table->by_name);
    g_hash_table_unref(table->by_number);
    g_free(table);
}

bool name_table_spans(uint32_t address)
{
    return address >> 16 == NETWORK >> 16;
}

static Entry *find_number(const NameTable *table, uint16_t number)
{
    return g_hash_table_lookup(table->by_number, GUINT_TO_POINTER(number));
}

static size_t cost_of(const Entry *entry)
{
    return strlen(entry->name) + NAME_TABLE_OVERHEAD_BYTES;
}

static void unshelve(NameTable *table, Entry *entry)
{
    Shelf *shelf = &table->shelves[entry->allowed];
    g_queue_unlink(&shelf->entries, &entry->link);
    shelf->bytes -= cost_of(entry);
}

static void shelve(NameTable *table, Entry *entry, bool allowed)
{
    Shelf *shelf = &table->shelves[allowed];
    while (shelf->bytes + cost_of(entry) > budgets[allowed]) {
        Entry *oldest = g_queue_peek_head(&shelf->entries);
        unshelve(table, oldest);
        g_hash_table_remove(table->by_name, oldest->name);
        g_hash_table_remove(table->by_number, GUINT_TO_POINTER(oldest->number));
    }
    entry->allowed = allowed;
    g_queue_push_tail_link(&shelf->entries, &entry->link);
    shelf->bytes += cost_of(entry);
}

static Entry *add_entry(NameTable *table, const HostName *name, uint16_t number)
{
    size_t size = strlen(name->text) + 1;
    Entry *entry = g_malloc(sizeof *entry + size);
    *entry = (Entry){ .link.data = entry, .number = number };
    memcpy(entry->name, name->text, size);
    g_hash_table_insert(table->by_name, entry->name, entry);
    g_hash_table_insert(table->by_number, GUINT_TO_POINTER(number), entry);
    return entry;
}

/* The budgets leave most numbers free. Some programs take .0 and .255 for networks and broadcasts. */
static uint16_t next_number(NameTable *table)
{
    uint16_t number = table->last_number;
    do
        number++;
    while (number % 256 == 0 || number % 256 == 255 || find_number(table, number));
    return table->last_number = number;
}

uint32_t name_table_assign(NameTable *table, const HostName *name, bool allowed)
{
    Entry *entry = g_hash_table_lookup(table->by_name, name->text);
    if (entry)
        unshelve(table, entry);
    else
        entry = add_entry(table, name, next_number(table));
    shelve(table, entry, allowed);
    return NETWORK | entry->number;
}

bool name_table_find(const NameTable *table, uint32_t address, HostName *name)
{
    const Entry *entry = name_table_spans(address) ? find_number(table, (uint16_t)address) : NULL;
    if (entry)
        g_strlcpy(name->text, entry->name, sizeof name->text);
    return entry != NULL;
}

static void entry_codec(Codec *codec, uint16_t *number, bool *allowed, const char **name)
{
    codec_u16(codec, number);
    codec_bool(codec, allowed);
    codec_string(codec, name);
}

GBytes *name_table_encode(const NameTable *table)
{
    Codec out = codec_writer();
    codec_u8(&out, &(uint8_t){ FORMAT_VERSION });
    codec_u16(&out, &(uint16_t){ table->last_number });
    for (size_t i = 0; i < G_N_ELEMENTS(table->shelves); i++) {
        for (const GList *link = table->shelves[i].entries.head; link; link = link->next) {
            Entry *entry = link->data;
            entry_codec(&out, &entry->number, &entry->allowed, &(const char *){ entry->name });
        }
    }
    g_assert(!out.failed);
    return g_bytes_new_with_free_func(out.out, out.used, free, out.out);
}

NameTable *name_table_decode(const void *data, size_t size, GError **error)
{
    g_autoptr(NameTable) table = name_table_new();
    Codec in = codec_reader(data, size);
    if (size > 0) {
        uint8_t version = 0;
        codec_u8(&in, &version);
        codec_require(&in, version == FORMAT_VERSION);
        codec_u16(&in, &table->last_number);
    }
    while (!in.failed && in.left > 0) {
        uint16_t number = 0;
        bool allowed = false;
        const char *text = NULL;
        HostName name;
        entry_codec(&in, &number, &allowed, &text);
        codec_require(&in, host_name_parse(text, strlen(text), &name, NULL) && !find_number(table, number) &&
                               !g_hash_table_contains(table->by_name, name.text));
        if (!in.failed)
            shelve(table, add_entry(table, &name, number), allowed);
    }
    if (in.failed)
        return fail_null(error, BERTH_ERROR_CORRUPT, "the sandbox's DNS answers are damaged");
    return g_steal_pointer(&table);
}
