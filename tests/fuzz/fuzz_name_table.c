/* A table that has been loaded keeps its promises. */
#include "fuzz.h"
#include "gateway/name_table.h"

#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    g_autoptr(NameTable) table = name_table_decode(data, size, NULL);
    if (!table)
        return 0;
    HostName name = { "a.test" }, found;
    uint32_t address = name_table_assign(table, &name, true);
    g_autoptr(GBytes) saved = name_table_encode(table);
    g_autoptr(NameTable) copy =
        name_table_decode(g_bytes_get_data(saved, NULL), g_bytes_get_size(saved), NULL);
    g_assert(copy && name_table_find(copy, address, &found) && strcmp(found.text, name.text) == 0);
    return 0;
}
